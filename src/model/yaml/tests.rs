use super::*;

fn yaml(text: &str) -> Yaml {
    Yaml::parse(text.to_owned()).unwrap()
}

fn at(keys: &str) -> Path {
    keys.split('.').fold(Path::document(0), |path, step| match step.parse() {
        Ok(index) => path.index(index),
        Err(_) => path.key(step),
    })
}

fn set(text: &str, keys: &str, value: &str) -> String {
    let mut edited = yaml(text);
    edited.set(&at(keys), yaml(value).get(&Path::document(0))).unwrap();
    edited.text().into()
}

fn remove(text: &str, keys: &str) -> String {
    let mut edited = yaml(text);
    edited.remove(&at(keys)).unwrap();
    edited.text().into()
}

fn error(text: &str) -> String {
    Yaml::parse(text.to_owned()).err().unwrap().to_string()
}

#[test]
fn a_new_entry_follows_the_indentation_and_line_ends_around_it() {
    assert_eq!(
        set("a:\r\n    b: 1 # one\r\n# next\r\nz: 2", "a.c.d", "[x]"),
        "a:\r\n    b: 1 # one\r\n    c:\r\n        d:\r\n            - x\r\n# next\r\nz: 2"
    );
    assert_eq!(set("\u{feff}a: 1", "b", "x"), "\u{feff}a: 1\nb: x");
    assert_eq!(set("a:\n- b: 1\n- b: 2\n", "a.0.c", "x"), "a:\n- b: 1\n  c: x\n- b: 2\n");
}

#[test]
fn an_empty_value_becomes_a_block_and_keeps_its_comment() {
    for empty in ["", " {}", " ~", " null"] {
        let text = format!("a:{empty} # note\nz: 1\n");
        assert_eq!(set(&text, "a.b", "x"), "a: # note\n  b: x\nz: 1\n");
    }
    assert_eq!(set("a:\nz:\n", "z", "x"), "a:\nz: x\n");
}

#[test]
fn an_entry_after_a_block_scalar_leaves_the_scalar_as_it_was() {
    for body in
        ["|\n    x\n\n", "|+\n    x\n\n\n", ">-\n    x\n    y \n", "|\n", "|-\n    x\n  # c\n"]
    {
        let text = format!("a:\n  b: {body}z: 1\n");
        let edited = yaml(&set(&text, "a.c", "new"));
        assert_eq!(edited.get(&at("a.b")).text(), yaml(&text).get(&at("a.b")).text(), "{body:?}");
    }
}

#[test]
fn json_stays_json() {
    let text = "{\n  \"a\": {\"b\": [1]},\n  \"c\": {}\n}\n";
    let text = set(&set(&set(text, "a.b", "[1, x]"), "c.d", "true"), "e.f", "'off'");
    assert_eq!(
        text,
        "{\n  \"a\": {\"b\": [1, \"x\"]},\n  \"c\": {\"d\": true},\n  \"e\": {\"f\": \"off\"}\n}\n"
    );
    assert_eq!(remove(&remove(&text, "e"), "a"), "{\n  \"c\": {\"d\": true}\n}\n");
}

#[test]
fn a_list_keeps_the_items_that_stay() {
    let text = "a:\n  - x # gone\n  # about y\n  - y # stays\n  - z\nb: 1\n";
    assert_eq!(set(text, "a", "[y, w, v]"), "a:\n  # about y\n  - y # stays\n  - w\n  - v\nb: 1\n");
    assert_eq!(set(text, "a", "[]"), "a: []\nb: 1\n");
}

#[test]
fn removing_takes_whole_lines_or_one_member() {
    assert_eq!(remove("a:\n  - b: 1\n    c: 2\n", "a.0.b"), "a:\n  - c: 2\n");
    assert_eq!(remove("a: 1\nb:\n  - 2 # two", "b"), "a: 1");
    assert_eq!(remove("a: [x, y, z]\n", "a.1"), "a: [x, z]\n");
    assert_eq!(remove("a:\n  b: 1\nc: 2\n", "a.b"), "a: {}\nc: 2\n");
    assert_eq!(remove("a: 1\n", "b.c"), "a: 1\n");
}

#[test]
fn documents_come_and_go() {
    let mut text = yaml("a: 1\n---\nb: 2\n--- # third\nc: 3");
    text.add_document(&Node::map([("d", Node::string("4"))])).unwrap();
    text.remove(&Path::document(1)).unwrap();
    text.remove(&Path::document(0)).unwrap();
    assert_eq!(text.text(), "--- # third\nc: 3\n---\nd: \"4\"\n");
}

#[test]
fn an_edit_never_reaches_through_an_anchor() {
    let text = "a: &list\n  - x\nb: *list\n";
    assert_eq!(set(text, "a", "[x, w]"), "a: &list\n  - x\n  - w\nb: [\"x\"]\n");
    assert_eq!(set(text, "b", "[x, w]"), "a: &list\n  - x\nb: [\"x\", \"w\"]\n");
    let text = "a: &base {k: {m: 1}}\nb:\n  <<: *base\n";
    let edited = yaml(&set(text, "b.k.m", "2"));
    assert_eq!(["a.k.m", "b.k.m"].map(|keys| edited.get(&at(keys)).parsed()), [Some(1), Some(2)]);
}

#[test]
fn hostile_texts_are_refused_with_a_place() {
    let mut bomb = "a0: &a0 [x]\n".to_owned();
    let mut chain = bomb.clone();
    for n in 1..200 {
        bomb += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        chain += &format!("a{n}: &a{n} [*a{}]\n", n - 1);
    }
    assert!(error(&bomb).ends_with("aliases expand to more than 4 MiB"));
    assert!(error(&chain).ends_with("nested more than 100 deep"));
    assert!(error(&"[".repeat(10_000)).starts_with("line 1, column "));
    assert_eq!(error("a: &a [*a]"), "line 1, column 8: this alias contains itself");
    assert_eq!(
        error("a: 1\na: 2"),
        "line 2, column 1: this key appears twice in one map; remove one"
    );
}

#[test]
fn traces_of_pasting_are_named() {
    assert!(error("```yaml\na: 1\n```").ends_with("remove the Markdown fence"));
    assert!(error("a:\u{a0}1\nb: 2").contains("no-break space"));
}
