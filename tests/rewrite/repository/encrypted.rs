//! What sops has encrypted changes in its addresses alone, or not at all.

use super::checkout::Checkout;

const MAPPING: &str = "192.168.1.0/24: 192.168.10.0/24";

#[test]
fn a_value_that_is_not_utf_8_stays_whole_and_is_named() {
    let repo = Checkout::new(MAPPING, "-- empty --\n");
    let wide: Vec<_> = "\u{feff}192.168.1.5".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, &[u8]); 4] = [
        ("db.properties", b"server=192.168.1.5\npassword=gr\xfc\xdfe\n"),
        ("db.env", b"URL=db://me:gr\xfc\xdfe@192.168.1.5\n"),
        ("backup.tar", b"conf\0\0\0server 192.168.1.5\n\0\0"),
        ("wide.ps1", &wide),
    ];
    files.iter().for_each(|(name, bytes)| repo.write_encrypted(name, bytes));
    let before = repo.stored();
    let ran = repo.reip("rewrite", ". -i");
    assert!(repo.stored() == before, "{}", ran.err);
    assert_eq!(ran.err.matches("not UTF-8 text").count(), files.len(), "{}", ran.err);
    assert_eq!(repo.reip("scan", ".").out.lines().count(), files.len());
}

#[test]
fn comments_in_a_list_stay_and_do_not_stop_the_change() {
    let archive = "-- a.sops.yaml --\nservers:\n  # primary\n  - 192.168.1.53 # near\n  # spare\n  \
                   - host: 192.168.1.54\n  - 9.9.9.9\nlogo: !!binary /9j/4AAQ\n\
                   -- b.sops.yaml --\nopen:\n  # primary\n  - 9.9.9.9 # far\n  # spare\n  - 192.168.1.53\n\
                   stringData: {a: b}\n";
    let repo = Checkout::new(MAPPING, archive);
    let mut wanted = repo.decrypted();
    wanted.values_mut().for_each(|text| *text = text.replace("192.168.1.", "192.168.10."));
    let ran = repo.reip("rewrite", ". -i");
    assert_eq!((ran.status, repo.decrypted()), (0, wanted), "{}", ran.err);
}

#[test]
fn a_key_moves_only_if_nothing_beside_it_is_lost() {
    let archive = "-- comment.sops.yaml --\nhosts:\n  # rotate in May\n  192.168.1.5: a\n\
                   -- number.sops.yaml --\nhosts: {192.168.1.5: a, id: 9007199254740993}\n\
                   -- plain.sops.yaml --\nhosts: {192.168.1.5: a, z: b, c: d}\n";
    let repo = Checkout::new(MAPPING, archive);
    let mut wanted = repo.decrypted();
    wanted.entry("plain.sops.yaml".into()).and_modify(|it| *it = it.replace(".1.5", ".10.5"));
    let ran = repo.reip("rewrite", ". -i");
    assert_eq!((ran.status, repo.decrypted()), (3, wanted), "{}", ran.err);
    assert_eq!(ran.err.matches("would drop a comment or respell").count(), 2, "{}", ran.err);
}
