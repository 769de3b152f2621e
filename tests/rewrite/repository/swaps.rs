//! The record of an earlier swap counts for that move alone.

use super::RECORD;
use super::checkout::Checkout;

const FIRST: &str = "10.0.0.1: 10.0.0.2\n10.0.0.2: 10.0.0.1\n";
const SECOND: &str = "10.0.0.1: 10.0.0.3\n10.0.0.3: 10.0.0.1\n";
const BEFORE: &str = "10.0.0.1 10.0.0.2 10.0.0.3\n";
const AFTER_FIRST: &str = "10.0.0.2 10.0.0.1 10.0.0.3\n";

fn swapped() -> Checkout {
    let repo = Checkout::new(FIRST, &format!("-- f --\n{BEFORE}"));
    assert_eq!((repo.reip("rewrite", ". -i").status, &*repo.read("f")), (0, AFTER_FIRST));
    repo
}

/// The exit statuses of a rewrite and of the scan after it.
fn run(repo: &Checkout, mapping: &str) -> [i32; 2] {
    repo.write("../map", mapping);
    [repo.reip("rewrite", ". -i").status, repo.reip("scan", ".").status]
}

#[test]
fn another_swap_is_found_and_made_once() {
    let repo = swapped();
    repo.write("../map", SECOND);
    assert_eq!(repo.reip("scan", ".").out.lines().count(), 2);
    for mapping in [SECOND, SECOND, FIRST] {
        assert_eq!(
            (run(&repo, mapping), &*repo.read("f")),
            ([0, 0], "10.0.0.2 10.0.0.3 10.0.0.1\n")
        );
    }
}

#[test]
fn a_mapping_that_has_grown_does_not_undo_its_swap_and_lists_the_rest() {
    let repo = swapped();
    let grown = format!("{FIRST}10.0.0.3: 10.0.0.4\n10.0.0.4: 10.0.0.3\n");
    assert_eq!((run(&repo, &grown), &*repo.read("f")), ([3, 1], AFTER_FIRST));
    assert_eq!(repo.reip("scan", ".").out.lines().count(), 1);
}

#[test]
fn a_record_of_the_first_format_keeps_working_and_hides_no_other_swap() {
    let repo = Checkout::new(FIRST, &format!("-- f --\n{AFTER_FIRST}"));
    repo.write(RECORD, include_str!("record-format-1.json"));
    assert_eq!((run(&repo, FIRST), &*repo.read("f")), ([0, 0], AFTER_FIRST));
    assert_eq!((run(&repo, SECOND), &*repo.read("f")), ([3, 1], AFTER_FIRST));

    // The record gains a file, and still counts for one that has been edited since.
    repo.write("f", "10.0.0.2 edited\n");
    repo.write("g", BEFORE);
    for _ in 0..2 {
        assert_eq!(run(&repo, FIRST), [0, 0]);
        assert_eq!([repo.read("f"), repo.read("g")], ["10.0.0.2 edited\n", AFTER_FIRST]);
    }
    assert_eq!(
        (run(&repo, "10.0.0.0/24: 10.0.1.0/24"), &*repo.read("f")),
        ([0, 0], "10.0.1.2 edited\n")
    );
}
