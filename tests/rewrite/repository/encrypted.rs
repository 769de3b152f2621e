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
