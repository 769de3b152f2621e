//! What a rewrite means for Terraform's and OpenTofu's next plan. A resource is known by its
//! `for_each` key, so a key that changes destroys it, unless a `moved` block says otherwise.

mod module;
mod moved;
mod scope;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hcl::{Block, Expression};

use super::finding::shown;
use super::replace::Replacement;
use super::summary::Label;
use crate::model::list;
use module::{Files, Module, Values};
use moved::Move;
use scope::{Both, Scope, arguments, attribute, reference};

/// Limits a module that calls itself.
const MOST_MODULES: usize = 1000;

#[derive(Default)]
pub struct Review {
    /// The files of `moved` blocks, each with the text that it gains.
    pub moved: Vec<(Replacement, String)>,
    pub remarks: Vec<(Label, String)>,
}

/// `paths` are the files that were read, and `changes` is what becomes of them.
pub fn review<'a>(paths: impl Iterator<Item = &'a Path>, changes: &[Replacement]) -> Review {
    let paths = paths.filter(|path| !changes.is_empty() && module::is_code(path));
    let folders: BTreeSet<_> = paths.filter_map(Path::parent).collect();
    let mut review = Review::default();
    if folders.is_empty() {
        return review;
    }
    let files = Files::new(changes);
    let modules: Vec<_> = folders.into_iter().map(|folder| files.module(folder)).collect();
    let called: BTreeSet<_> = modules.iter().flat_map(Module::called).collect();
    let is_root =
        |module: &&Module| !module.folder.canonicalize().is_ok_and(|it| called.contains(&it));
    for root in modules.iter().filter(is_root) {
        let mut plan = Plan::new(&files);
        plan.module(root, files.variables(root), &Address { text: String::new(), is_exact: true });
        let folder = shown(&root.folder);
        let by_hand = plan.by_hand.iter().map(|text| (Label::ByHand, format!("{folder}: {text}")));
        review.remarks.extend(by_hand);
        if !plan.changed.is_empty() {
            let text = format!(
                "{folder}: arguments change in {}; a provider may replace a resource for that, so read Terraform's plan before you apply it",
                list(&plan.changed)
            );
            review.remarks.push((Label::Warning, text));
        }
        review.moved.extend(moved::file(&root.folder, &plan.moves));
    }
    review
}

/// The address of a module or a resource.
struct Address {
    text: String,
    /// It lacks no key of an instance, so a `moved` block can have it.
    is_exact: bool,
}

impl Address {
    fn then(&self, part: &str, is_exact: bool) -> Self {
        Self { text: format!("{}{part}", self.text), is_exact: self.is_exact && is_exact }
    }

    fn at(&self, key: &str) -> Self {
        self.then(&format!("[{}]", Expression::from(key)), true)
    }
}

/// What changes for one root module.
struct Plan<'a> {
    files: &'a Files<'a>,
    modules: usize,
    moves: Vec<Move>,
    by_hand: BTreeSet<String>,
    /// Resources, and modules that reip cannot look into.
    changed: BTreeSet<String>,
}

impl<'a> Plan<'a> {
    fn new(files: &'a Files<'a>) -> Self {
        let (by_hand, changed) = Default::default();
        Self { files, modules: 0, moves: Vec::new(), by_hand, changed }
    }

    fn module(&mut self, module: &Module, variables: Values, prefix: &Address) {
        self.modules += 1;
        let unread = |path: &PathBuf| {
            format!(
                "reip cannot parse {}; check that Terraform's plan destroys nothing",
                shown(path)
            )
        };
        self.by_hand.extend(module.unparsed.iter().map(unread));
        let mut scope = Scope::new(module, variables, self.files.changed_names());
        for block in module.blocks(&["resource", "module"]) {
            let address = prefix.then(&reference(block[0]).join("."), true);
            let Some(for_each) = attribute(block, "for_each") else {
                let is_single = attribute(block, "count").is_none();
                self.instance(module, &scope, block, &address.then("", is_single));
                continue;
            };
            let collection = scope.evaluate(for_each);
            let Some(instances) = scope::instances(&collection) else {
                if collection[0] != collection[1] {
                    self.by_hand.insert(format!(
                        "reip cannot work out the `for_each` keys of {}, and they may hold an address; write a `moved` block for each key that changes, or the next apply destroys that resource",
                        address.text
                    ));
                }
                scope.enter(collection.clone(), collection);
                self.instance(module, &scope, block, &address.then("", false));
                continue;
            };
            self.rekey(&address, &Vec::from_iter(instances.iter().map(|(keys, _)| keys)));
            for (keys, values) in instances {
                let address = address.at(&keys[1]);
                scope.enter(keys.map(Into::into), values);
                self.instance(module, &scope, block, &address);
            }
        }
    }

    fn rekey(&mut self, address: &Address, keys: &[&Both<String>]) {
        let moving: Vec<_> = keys.iter().filter(|[old, new]| old != new).collect();
        // Terraform refuses to move an instance away from a key that is still declared.
        let is_swap = moving.iter().any(|[old, _]| keys.iter().any(|[_, new]| new == old));
        if address.is_exact && !is_swap {
            let moves = moving.iter().map(|keys| keys.each_ref().map(|key| address.at(key).text));
            self.moves.extend(moves.map(|[from, to]| Move { from, to }));
        } else if !moving.is_empty() {
            self.by_hand.insert(format!(
                "the keys of {} change ({}), and a `moved` block cannot say so; move them with `terraform state mv`, or the next apply destroys these resources or mixes them up",
                address.text,
                list(moving.iter().map(|[old, new]| format!("{old:?} -> {new:?}")))
            ));
        }
    }

    fn instance(&mut self, module: &Module, scope: &Scope, block: Both<&Block>, address: &Address) {
        let values = arguments(block).into_iter().filter(|(name, _)| *name != "for_each");
        let values = values.map(|(name, expression)| (name.to_owned(), scope.evaluate(expression)));
        if let Some(folder) = module.source(block).filter(|_| self.modules < MOST_MODULES) {
            let inner = self.files.module(&folder);
            let variables = inner.defaults().chain(values).collect();
            return self.module(&inner, variables, &address.then(".", true));
        }
        let kind = reference(block[0])[0];
        for (name, _) in values.filter(|(_, [old, new])| old != new) {
            let Some(advice) = replacement(kind, &name) else {
                self.changed.insert(reference(block[0]).join("."));
                continue;
            };
            self.by_hand.insert(format!("a change of `{name}` replaces {}{advice}", address.text));
        }
    }
}

/// Whether a change of this argument is known to replace a resource, and what to do about that.
fn replacement(kind: &str, argument: &str) -> Option<&'static str> {
    match (kind, argument) {
        ("module", _) => None,
        ("talos_machine", "node") => Some(
            ", and with `on_destroy.reset` that wipes whichever node has the old address now; take it out of the state first, with `terraform state rm`",
        ),
        (_, "triggers" | "triggers_replace" | "keepers" | "replace_triggered_by") => {
            Some("; check that this does no harm before you apply it")
        }
        _ => None,
    }
}
