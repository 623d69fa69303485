//! Which library a call or a look-up reaches.

use crate::Programs;

#[test]
fn a_library_with_local_scope_is_found_only_by_those_who_need_it() {
    let programs = Programs::with("");
    let search = "default call:ncclGroupStart call:ibv_close_device program call:ncclGroupStart";
    programs.prints(&format!("./host now:./lib1.so {search}"), "none none none");
    programs
        .prints(
            &format!("./host now:./lib1.so global:./lib2.so {search}"),
            "2 2 2",
        )
        .had_ranks(1);
    // With a second copy loaded, only the loader knows what a plug-in's look-up finds.
    for (rival, ranks) in [("", 1), ("now:./lib1.so", 0)] {
        let command = format!("./host {rival} now:./uses2.so call:looked_up");
        programs.prints(&command, "2").had_ranks(ranks);
    }
}

#[test]
fn a_weak_reference_sees_only_its_own_scope() {
    let programs = Programs::with(
        "shared weak.so $P/weak.c -Wl,-z,relro,-z,now
         shared weak2.so $P/weak.c ./lib2.so
         shared both.so -xc /dev/null -xnone ./weak.so ./lib2.so",
    );
    for (steps, expected) in [
        ("now:./lib1.so now:./weak.so", "0"),
        ("global:./lib1.so now:./weak.so", "11"),
        ("now:./lib1.so now:./weak2.so", "22"),
        ("now:./lib1.so now:./both.so", "22"),
        ("now:./weak.so call:nccl close now:./weak.so", "0 0"),
    ] {
        programs.prints(&format!("./host {steps} call:nccl"), expected);
    }
}

#[test]
fn a_definition_ahead_of_the_shim_is_found() {
    let programs = Programs::with("cc -DOWN -rdynamic -o own $P/host.c -ldl");
    let search = "call:ncclGroupStart program call:ncclGroupStart";
    programs.prints(&format!("./own {search}"), "9 9");
    let preloaded = format!("sh -c 'LD_PRELOAD=./lib1.so:$LD_PRELOAD ./host {search}'");
    programs.prints(&preloaded, "1 1");
}

#[test]
fn each_plug_in_reaches_its_own_copy_also_by_a_tail_call() {
    let programs =
        Programs::with("for n in 1 2; do shared tail$n.so -O2 $P/plug_in.c ./lib$n.so -ldl; done");
    let calls = "call:nccl call:verb call:nccl call:verb";
    for (mode, kind) in [
        ("now", "uses"),
        ("lazy", "uses"),
        ("now", "tail"),
        ("lazy", "tail"),
    ] {
        let [one, two] = [1, 2].map(|copy| format!("{mode}:./{kind}{copy}.so"));
        programs
            .prints(
                &format!("./host {one} {two} {calls} {one} {calls}"),
                "2 2 2 2 1 1 1 1",
            )
            .had_ranks((mode == "now").into());
    }
}

#[test]
fn a_global_copy_comes_before_a_plug_ins_own() {
    let programs = Programs::with("");
    for mode in ["now", "lazy"] {
        let steps = format!("now:./lib2.so global:./lib1.so {mode}:./uses2.so call:nccl call:verb");
        programs.prints(&format!("./host {steps}"), "1 1");
    }
    let closed = "./host global:./lib1.so now:./uses2.so call:nccl now:./lib1.so close close";
    programs.prints(&format!("{closed} now:./uses2.so call:nccl"), "1 1");
}

#[test]
fn a_later_global_copy_gets_only_what_is_not_yet_bound() {
    let programs = Programs::with("shared weak.so $P/weak.c");
    for (plug_in, calls, expected) in [
        ("now:./uses1.so", "call:nccl call:verb", "1 1"),
        ("lazy:./uses1.so", "call:nccl call:verb", "2 2"),
        ("now:./weak.so", "call:nccl", "0"),
    ] {
        let steps = format!("{plug_in} global:./lib2.so {plug_in} {calls}");
        programs.prints(&format!("./host {steps}"), expected);
    }
}

#[test]
fn a_global_library_goes_with_the_plug_in_that_is_linked_to_it() {
    let programs = Programs::with("");
    for call in [
        "call:nccl",
        "call:verb",
        "call:looked_up",
        "program call:ncclGroupStart",
    ] {
        let [one, two] =
            [1, 2].map(|it| format!("global:./uses{it}.so {call} now:./uses{it}.so close close"));
        programs.prints(&format!("./host {one} loaded:./lib1.so {two}"), "1 gone 2");
    }
}

#[test]
fn a_global_libibverbs_does_not_outlive_a_user_that_is_not_linked_to_it() {
    let programs = Programs::with("shared unlinked.so $P/verbs_only.c -ldl");
    for call in ["call:verb", "call:looked_up"] {
        let steps =
            format!("global:./lib1.so now:./unlinked.so {call} close now:./lib1.so close close");
        programs.prints(&format!("./host {steps} loaded:./lib1.so"), "1 gone");
    }
}

#[test]
fn a_global_library_stays_once_the_program_has_found_it_by_default() {
    let programs = Programs::with("");
    for name in ["ncclGroupStart", "ibv_close_device"] {
        let steps = format!("global:./lib1.so default call:{name} now:./lib1.so close close");
        programs.prints(&format!("./host {steps} loaded:./lib1.so"), "1 loaded");
    }
}

#[test]
fn a_plug_in_does_not_inherit_the_ways_of_one_that_was_closed() {
    let programs = Programs::with(
        "for n in 1 2; do shared starts$n.so $P/constructor.c ./lib$n.so -pthread; done",
    );
    for mode in ["now", "lazy"] {
        let [one, two] = [1, 2].map(|it| format!("{mode}:./uses{it}.so call:nccl call:verb close"));
        programs.prints(
            &format!("./host {one} {two} {one} {one}"),
            "1 1 2 2 1 1 1 1",
        );
    }
    let steps = "now:./starts1.so call:nccl close now:./starts2.so call:nccl";
    programs.prints(&format!("./host {steps}"), "11 22");
}

#[test]
fn a_library_that_an_earlier_constructor_opened_is_not_global() {
    Programs::with(
        "shared early.so $P/opens_early.c -ldl
         cc -o early $P/host.c -Wl,--no-as-needed ./early.so -ldl",
    )
    .prints(
        "./early call:ncclGroupStart now:./uses2.so call:nccl call:verb",
        "none 2 2",
    );
}

#[test]
fn a_constructor_can_wait_for_a_thread_that_makes_the_first_call() {
    let programs = Programs::with("shared starts.so $P/constructor.c ./lib2.so -pthread");
    for rival in ["", "now:./lib1.so"] {
        programs
            .prints(&format!("./host {rival} now:./starts.so call:nccl"), "22")
            .had_ranks(1);
    }
}

#[test]
fn a_first_call_leaves_a_pending_dlerror() {
    let steps = "lazy:./uses1.so pending:nccl pending:verb lazy:./uses2.so pending:nccl";
    Programs::with("").prints(&format!("./host {steps}"), "1 1 2");
}

#[test]
fn an_indirect_function_is_called() {
    let programs = Programs::with(
        "shared lib1.so -DNUMBER=3 -DINDIRECT $P/library.c -Wl,--version-script=versions
         cc -o linked $P/host.c -Wl,--no-as-needed ./uses1.so ./lib1.so -ldl",
    );
    let calls = "call:nccl call:ncclGroupStart call:looked_up";
    for host in [
        "./linked",
        "./host now:./uses1.so",
        "./host lazy:./uses1.so",
    ] {
        programs.prints(&format!("{host} {calls}"), "3 3 3");
    }
}

#[test]
fn a_lazy_call_is_watched_and_stays_where_it_first_went() {
    let programs = Programs::with("");
    let steps = "lazy:./uses1.so call:nccl global:./lib2.so lazy:./uses1.so call:nccl call:verb";
    programs
        .prints(&format!("./host {steps}"), "1 1 2")
        .had_ranks(1);
}

#[test]
fn a_global_copy_counts_from_its_load_and_not_from_the_next_look_up() {
    let programs = Programs::with("shared tail1.so -O2 $P/plug_in.c ./lib1.so -ldl");
    for (steps, expected) in [
        ("now:./tail1.so keep:nccl global:./lib2.so", "1"),
        ("lazy:./tail1.so keep:nccl global:./lib2.so", "2"),
        (
            "now:./lib2.so now:./uses1.so global:./lib2.so now:./uses1.so keep:nccl",
            "1",
        ),
        ("lazy:./uses1.so keep:nccl now:./lib2.so", "1"),
        (
            "lazy:./uses1.so keep:nccl now:./lib2.so global:./lib2.so",
            "2",
        ),
    ] {
        programs.prints(&format!("./host {steps} kept"), expected);
    }
}

#[test]
fn a_global_library_lives_exactly_as_long_as_a_user_that_is_not_linked_to_it() {
    let programs = Programs::with("shared unlinked.so $P/plug_in.c -ldl");
    for mode in ["now", "lazy"] {
        for call in ["call:verb", "call:nccl", "call:looked_up"] {
            let user = format!("{mode}:./unlinked.so {call}");
            let steps = format!(
                "global:./lib1.so {user} now:./lib1.so close close loaded:./lib1.so \
                 {user} close close loaded:./lib1.so"
            );
            programs.prints(&format!("./host {steps}"), "1 loaded 1 gone");
        }
    }
}

#[test]
fn a_plug_in_that_prefers_its_own_libraries_gets_them() {
    let programs = Programs::with("cc -o linked $P/host.c -Wl,--no-as-needed ./lib1.so -ldl");
    let calls = "call:nccl call:verb call:looked_up";
    for (mode, expected) in [("deep", "2 2 2"), ("lazy", "1 1 1")] {
        programs.prints(&format!("./linked {mode}:./uses2.so {calls}"), expected);
    }
}

#[test]
fn a_caller_of_an_older_version_of_a_verb_gets_that() {
    let programs = Programs::with(
        "echo 'IBVERBS_1.0 { ibv_*; };' >old
         shared lib1.so -DNUMBER=1 $P/library.c -Wl,--version-script=old
         shared old.so $P/verbs_only.c ./lib1.so -ldl
         shared lib1.so -DNUMBER=1 $P/library.c; shared versionless.so $P/verbs_only.c ./lib1.so -ldl
         echo 'IBVERBS_1.0 { local: old_*; }; IBVERBS_1.1 { ibv_*; };' >both
         shared lib1.so -DNUMBER=1 -DWITH_OLD_VERB $P/library.c -Wl,--version-script=both",
    );
    for mode in ["now", "lazy"] {
        for (user, expected) in [("old", "-1"), ("versionless", "-1"), ("uses1", "1")] {
            programs.prints(&format!("./host {mode}:./{user}.so call:verb"), expected);
        }
    }
}
