//! The only member dies halfway.

use std::fs;

use crate::support::{eventually, in_lab};
use crate::{Evidence, IMPATIENT, NEW};

#[test]
fn every_key_of_the_last_snapshot_comes_back_and_a_damaged_one_is_refused() {
    in_lab("survivor-dies", |lab| {
        // These come after the first snapshot and before the last.
        lab.world(&["fault", "hang", "--call", "leave"]);
        let apply = lab.spawn_reip(&["apply", &lab.mapping, "--yes", IMPATIENT]);
        eventually("reip is about to shrink etcd", || lab.log().contains("fault: hang"));
        lab.world(&["seed", "25"]);
        let keys = lab.keys("192.168.1.101");
        assert_eq!(keys.len(), 125);
        lab.world(&["repair"]);
        let stop = apply.wait();
        lab.resume_until(stop, "waiting for cp1 to answer").says("reip restore --fenced cp1");

        let calls = lab.changing_calls();
        let saved = fs::read_dir("reip-state.d").unwrap().map(|entry| entry.unwrap().path());
        let snapshot = saved.filter(|path| path.extension() == Some("snapshot".as_ref())).max();
        let whole = fs::read(snapshot.unwrap()).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped[..], &whole[..8192]] {
            fs::write("damaged.db", damaged).unwrap();
            let restore = ["restore", "--snapshot", "damaged.db", "--fenced", "cp1", "--yes"];
            lab.reip(&restore).exits(2).says("damaged.db");
        }
        lab.reip(&["restore", "--yes"]).exits(3).says("--fenced cp1");
        assert_eq!(lab.changing_calls(), calls);

        lab.reip(&["restore", "--fenced", "cp1", "--yes"]).success();
        lab.assert_voters(&NEW[1..]);
        for address in &NEW[1..] {
            assert_eq!(lab.keys(address), keys);
        }
        assert!(!lab.log().contains("call Reset"));
    });
}
