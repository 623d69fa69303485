//! The address holds the reader's place. These checks share a browser and a page, which was recorded in the lab.

use super::*;

const PAIR: &str = "n2 → n3";

#[test]
fn the_address_holds_the_place() {
    let sandbox = recorded(STALLED);
    let page = write_page(&sandbox);
    browse(&page, "stalled-pair", |browser| {
        a_reload_keeps_pair_measure_sections_and_scroll(browser);
        a_view_can_be_linked(browser, &page);
        back_goes_up_one_level(browser);
        escape_works_wherever_the_focus_is(browser);
        alt_left_is_the_browsers(browser);
        a_dumps_mark_leads_to_its_stacks(browser);
        a_hostile_address_shows_the_whole_job(browser, &page);
    });
}

#[track_caller]
fn wait_for_fragment(browser: &mut Browser, fragment: &str) {
    browser.wait_until(&format!("location.hash === '#{fragment}'"));
}

#[track_caller]
fn assert_is_at_the_chosen_view(browser: &mut Browser) {
    assert_eq!(browser.text("#path strong"), PAIR);
    assert_eq!(browser.text(CHOSEN_MEASURE), "Slowness");
    assert_shows(browser, "#links h3", &["rank 1 → rank 2"]);
    assert_shows(browser, "#events", &["launched on n1"]);
    assert_eq!(browser.texts(".dump[open]"), [""; 0]);
}

fn a_reload_keeps_pair_measure_sections_and_scroll(browser: &mut Browser) {
    click_cell(browser, "n2", "n3");
    wait_for_level(browser, PAIR);
    browser.click("#measures label", "Slowness");
    browser.click(".dump[open] > summary", "");
    browser.click("#events summary", "");
    let pair = "from=n2&to=n3&sender=rank+1&receiver=rank+2";
    let whole = format!("timeline&measure=Slowness&{pair}&open=events&closed=dump-2");
    wait_for_fragment(browser, &whole);
    browser.evaluate("scrollTo(0, 777)");
    browser.wait_until("history.state.top === 777");
    browser.reload();
    assert_is_at_the_chosen_view(browser);
    assert_eq!(browser.evaluate("scrollY"), 777);

    // A link to a section loses nothing either.
    browser.click("header a", "Pairs");
    wait_for_fragment(browser, &whole.replace("timeline", "map"));
}

fn a_view_can_be_linked(browser: &mut Browser, page: &Path) {
    let fragment = browser.evaluate("location.hash.slice(1)");
    browser.open_at(page, fragment.as_str().unwrap());
    assert_is_at_the_chosen_view(browser);
    assert!(is_in_view(browser, "#links table"));
    // After a link was opened the history has no earlier view of this page, so Escape must not go back.
    browser.press("Escape");
    wait_for_fragment(browser, "map&measure=Slowness&open=events&closed=dump-2");
    assert_shows(browser, "#readout", &[PAIR]);

    browser.evaluate("location.hash = 'map&host=n3'");
    wait_for_level(browser, "n3");
    assert_eq!(browser.text(CHOSEN_MEASURE), "Bytes");
    browser.press("Escape");
    wait_for_fragment(browser, "map");
}

/// From all hosts.
fn open_host_and_pair(browser: &mut Browser) {
    browser.click("#grid .row", "n2");
    wait_for_level(browser, "n2");
    browser.click("#worst button", PAIR);
    wait_for_level(browser, PAIR);
}

fn back_goes_up_one_level(browser: &mut Browser) {
    open_host_and_pair(browser);
    // Neither click adds to the history.
    browser.click("#measures label", "DSCP");
    browser.click("#events summary", "");
    for (steps, level) in [(-1, "n2"), (1, PAIR), (-1, "n2"), (-1, "All hosts")] {
        browser.go_through_history(steps);
        wait_for_level(browser, level);
    }
    wait_for_fragment(browser, "map&measure=DSCP&open=events");
}

fn escape_works_wherever_the_focus_is(browser: &mut Browser) {
    let position = |browser: &mut Browser| {
        browser.call("Page.getNavigationHistory", serde_json::json!({}))["currentIndex"].take()
    };
    let before = position(browser);
    open_host_and_pair(browser);
    browser.evaluate("document.activeElement.blur()");
    browser.press("Escape");
    wait_for_level(browser, "n2");
    browser.evaluate("document.querySelector('#alike summary').focus()");
    browser.press("Escape");
    browser.press("Escape");
    wait_for_level(browser, "All hosts");
    wait_for_fragment(browser, "map&measure=DSCP&open=events");
    assert!(is_in_view(browser, "#grid"));
    // If Escape added to the history, Back would open the pair again.
    assert_eq!(position(browser), before);
}

/// A headless browser has no such shortcut, so this checks that the page leaves the key alone.
fn alt_left_is_the_browsers(browser: &mut Browser) {
    browser.evaluate("addEventListener('keydown', it => window.isTaken = it.defaultPrevented)");
    browser.press("ArrowRight");
    assert_eq!(browser.evaluate("isTaken"), true);
    let before = browser.text("#readout");
    browser.press("Alt+ArrowLeft");
    assert_eq!(browser.evaluate("isTaken"), false);
    assert_eq!(browser.text("#readout"), before);
}

fn a_dumps_mark_leads_to_its_stacks(browser: &mut Browser) {
    assert_eq!(browser.texts("#dump-1[open]"), [""; 0]);
    browser.click("circle.dump", "");
    assert_shows(browser, "#dump-1[open]", &["on a stall", "main thread"]);
    assert!(is_in_view(browser, "#dump-1 > summary"));
    browser.go_through_history(-1);
    browser.wait_until("location.hash.startsWith('#map')");
    assert!(is_in_view(browser, "circle.dump"));
}

fn a_hostile_address_shows_the_whole_job(browser: &mut Browser, page: &Path) {
    let markup = "<img src=x onerror=alert(1)>";
    let keys = [
        "transport",
        "measure",
        "block",
        "host",
        "from",
        "to",
        "open",
        "closed",
    ];
    let everywhere = |value: &str| {
        let parts = keys.map(|key| format!("&{key}={value}"));
        format!("{value}{}", parts.concat())
    };
    assert_eq!(browser.complaints(), [""; 0]);
    browser.open_at(page, &everywhere(markup));
    let others = [
        "__proto__",
        "%E0%A4%A",
        "'\\\"]",
        "0-99999999999.0-9",
        "-1",
        "",
    ];
    let endless = "&block=0-3.0-3".repeat(5000);
    for fragment in others.map(everywhere).into_iter().chain([endless]) {
        assert_eq!(browser.text("#path"), "All hosts");
        assert_eq!(browser.texts("img"), [""; 0]);
        browser.evaluate(&format!("location.hash = {}", serde_json::json!(fragment)));
        // The page writes back what it has understood.
        browser.wait_until("location.hash === ''");
    }
    assert_eq!(browser.text(CHOSEN_MEASURE), "Bytes");
}
