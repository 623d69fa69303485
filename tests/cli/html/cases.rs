//! What an operator sees of known incidents, and finds by clicking.

use serde_json::json;

use super::*;
use crate::simulated::{congested, reimaged};

/// Simulated.
#[test]
fn a_wrong_class_is_traced_from_hosts_to_queue_pairs() {
    let sandbox = reimaged(false);
    browse(&write_page(&sandbox), "reimaged-node", |browser| {
        assert_eq!(browser.text("h1"), "Found 1 cause");
        let finding = [
            "traffic-class-drift",
            "su3-n17, ranks 128-135",
            "nodename=su3-n17 state=drain",
        ];
        assert_shows(browser, ".finding", &finding);
        assert_eq!(browser.text(CHOSEN_MEASURE), "DSCP");
        assert_shows(
            browser,
            "#legend",
            &["DSCP 26, as most", "DSCP 0, unlike most"],
        );
        assert_shows(browser, "#timeline", &["slow links: 18.2 GB/s"]);
        assert_eq!(browser.texts("#grid .blamed"), ["▸ su3-n17"; 2]);
        let odd = browser.texts("#settings tr.odd");
        assert!(odd.contains(&"pcp su3-n17 mlx5_[0-7]".into()), "{odd:?}");
        assert!(odd.contains(&"empty su3-n17 mlx5_[0-7]".into()), "{odd:?}");

        click_cell(browser, "su3-n17", "su3-n22");
        wait_for_level(browser, "su3-n17 → su3-n22");
        click_cell(browser, "rank 131", "rank 171");
        assert_shows(browser, "#links h3", &["rank 131 → rank 171: 1 queue pair"]);
        let link = "mlx5_3:1 QP 3 mlx5_3:1 QP 0 1 GiB 2.5×, 18.2 GB/s DSCP 0 slow";
        assert_eq!(browser.text("#links tbody tr"), link);

        // The opposite direction is healthy.
        browser.click("#path button", "All hosts");
        click_cell(browser, "su3-n22", "su3-n17");
        wait_for_level(browser, "su3-n22 → su3-n17");
        assert_shows(browser, "#links tbody", &["1.0×, 45.5 GB/s DSCP 26"]);
        browser.click("#measures label", "Bytes");
        assert_eq!(browser.texts("#grid .figure"), ["1 GiB"; 8]);
    });
}

/// Simulated.
#[test]
fn a_slow_link_is_found_with_the_keyboard_alone() {
    let sandbox = congested(true);
    browse(&write_page(&sandbox), "transmit-waits", |browser| {
        assert_eq!(
            browser.texts(".finding .tags code"),
            ["link-degraded", "port-congested"]
        );
        assert_eq!(browser.text(CHOSEN_MEASURE), "Slowness");
        let worst = browser.texts("#worst tr");
        let is_slow = |row: &&String| row.contains("su3-n41") && row.contains("4.0×");
        assert_eq!(worst.iter().take_while(is_slow).count(), 8, "{worst:?}");
        assert!(worst[8].contains("1.0×"), "{worst:?}");
        assert_shows(
            browser,
            "#timeline",
            &["slow links: 417 MB/s", "others: 1.7 GB/s"],
        );
        assert_shows(browser, "#settings tr.odd", &["14 Gb/s su3-n41 mlx5_0"]);

        tab_to(browser, "#grid");
        assert_shows(
            browser,
            "#readout",
            &["su3-n36 → su3-n41", "4.0×", "no DSCP"],
        );
        browser.press("ArrowRight");
        assert_eq!(
            browser.text("#readout"),
            "su3-n36 → su3-n42: no connection seen"
        );
        browser.press("ArrowLeft");
        browser.press("Enter");
        wait_for_level(browser, "su3-n36 → su3-n41");
        assert_shows(browser, "#links", &["rank 35 → rank 40", "417 MB/s"]);
        browser.press("Escape");
        wait_for_level(browser, "All hosts");
        assert_eq!(browser.evaluate("document.activeElement.id"), "grid");
    });
}

/// Recorded in the lab.
#[test]
fn a_stall_has_its_onset_its_pair_and_its_stacks() {
    let sandbox = recorded(STALLED);
    let json = sandbox.report().json;
    browse(&write_page(&sandbox), "stalled-pair", |browser| {
        assert_eq!(browser.text(".finding h2"), json["findings"][0]["summary"]);
        assert_shows(browser, "#worst tr:first-child", &["n2", "n3", "stalled"]);
        assert_shows(browser, "#legend", &["stalled"]);
        assert_shows(
            browser,
            "#stacks",
            &["on a stall", "main thread", "nccl_ring"],
        );
        assert_shows(browser, "#timeline", &["Stalled links", "Dumps"]);

        let job = &json["job"];
        let time =
            |value: &serde_json::Value| value.as_f64().unwrap() - job["started"].as_f64().unwrap();
        let share = time(&json["findings"][0]["since"]) / time(&job["ended"]);
        let [mark, _] = browser.middle_of(".mark", "");
        let lane =
            browser.evaluate("document.querySelector('.thin').getBoundingClientRect().toJSON()");
        let expected = lane["x"].as_f64().unwrap() + share * lane["width"].as_f64().unwrap();
        assert!((mark - expected).abs() < 2.0, "{mark} {expected}");
    });
}

/// Recorded in the lab.
#[test]
fn tcp_pairs_are_mapped_and_every_setting_is_there() {
    let sandbox = recorded("cli/folders/tcp-fallback");
    let json = sandbox.report().json;
    browse(&write_page(&sandbox), "tcp-fallback", |browser| {
        assert_eq!(browser.text("#transports label:has(:checked)"), "TCP");
        click_cell(browser, "n1", "n2");
        wait_for_level(browser, "n1 → n2");
        assert_shows(browser, "#links", &["connection", " port ", "977 KiB"]);
        assert_shows(
            browser,
            "#binding",
            &["CPU binding is fine", "local rank 0"],
        );

        browser.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)");
        let names = browser.texts(".settings th[scope]");
        for rank in json["ranks"].as_array().unwrap() {
            let variables = rank["env"].as_object().unwrap().keys().cloned();
            let limits = rank["limits"].as_object().unwrap().keys();
            for name in variables.chain(limits.map(|name| format!("{name} limit"))) {
                assert!(names.contains(&name), "{name}");
            }
        }
    });
}

/// Recorded in the lab.
#[test]
fn a_hang_on_a_sound_fabric_and_a_low_limit_show_their_findings() {
    for (name, folder) in [
        ("two-pairs-hang", "two-pairs-hang/n1-n2"),
        ("low-memlock", "low-memlock"),
    ] {
        let sandbox = recorded(&format!("../examples/recorded/{folder}"));
        let json = sandbox.report().json;
        browse(&write_page(&sandbox), name, |browser| {
            let first = json["findings"][0]["summary"].as_str().unwrap();
            assert_eq!(browser.texts(".finding h2")[0], first);
        });
    }
}

#[test]
fn traffic_that_was_not_counted_is_never_shown_as_none() {
    let sandbox = congested(false);
    let hide = r#"s/"queue_pair":{/&"posts_unseen":true,/; /"counts"/d; /"paces"/d"#;
    sandbox.output(&format!("sed -i '{hide}' job/nodes/su3-n01.jsonl"));
    browse(&write_page(&sandbox), "unobserved", |browser| {
        assert_shows(
            browser,
            "#not-seen",
            &["rank 0 on su3-n01: some queue pairs"],
        );
        assert_shows(browser, "#legend", &["unobserved"]);
        click_cell(browser, "su3-n01", "su3-n03");
        assert_shows(browser, "#readout", &["no connection seen"]);
        browser.press("ArrowLeft");
        assert_shows(
            browser,
            "#readout",
            &["su3-n01 → su3-n02", "bytes unobserved · not timed"],
        );
    });
}

#[test]
fn a_job_without_ranks_has_a_page_that_says_so() {
    let sandbox = Sandbox::new();
    sandbox.output("fabwrap true");
    browse(&write_page(&sandbox), "no-ranks", |browser| {
        assert_eq!(browser.text("h1"), "No verdict: no rank was seen");
        assert_shows(browser, "#not-seen", &["no rank was seen"]);
        assert_shows(browser, "#map", &["No RDMA or TCP connection"]);
    });
}

#[test]
fn the_page_suits_the_dark_paper_a_phone_and_a_browser_without_scripts() {
    let sandbox = recorded(STALLED);
    let page = write_page(&sandbox);
    browse(&page, "stalled-pair", |browser| {
        let mut brightness = |media, scheme| {
            browser.emulate(media, scheme);
            let red = |of| format!("+getComputedStyle(document.body).{of}.match(/\\d+/)[0]");
            let is_light = format!("{} > {}", red("backgroundColor"), red("color"));
            browser.evaluate(&is_light)
        };
        assert_eq!(brightness("screen", "dark"), false);
        assert_eq!(brightness("print", "dark"), true);
        assert_eq!(brightness("screen", "light"), true);

        let closed = "document.querySelectorAll('details[data-print]:not([open])').length";
        let before = browser.evaluate(closed);
        browser.evaluate(&format!(
            "addEventListener('beforeprint', () => window.unprinted = {closed})"
        ));
        assert!(before != 0 && browser.print().starts_with(b"%PDF"));
        assert_eq!(
            [browser.evaluate("unprinted"), browser.evaluate(closed)],
            [json!(0), before]
        );

        browser.resize(400, 800);
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth <= 400"),
            true
        );

        browser.call(
            "Emulation.setScriptExecutionDisabled",
            json!({ "value": true }),
        );
        browser.load(&page);
        assert_shows(browser, "#verdict", &["stalled-pair", "Evidence", "Fix"]);
        assert_shows(browser, "#map", &["needs JavaScript"]);
        assert_shows(browser, "#stacks", &["main thread"]);
    });
}
