//! Reads a module and its variables, as they are before a rewrite and after it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hcl::{Block, Body, Expression, Value};

use super::scope::{Both, Scope, attribute, unknown};
use crate::files::TextFile;
use crate::files::replace::Replacement;

/// By name.
pub type Values = BTreeMap<String, Both<Value>>;

pub fn is_code(path: &Path) -> bool {
    [".tf", ".tofu", ".tf.json"].iter().any(|ending| name(path).ends_with(ending))
}

/// Whether Terraform reads these variables without being told to.
fn is_automatic(path: &Path) -> bool {
    name(path) == "terraform.tfvars" || name(path).ends_with(".auto.tfvars")
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The files on disk, and what a rewrite makes of them.
pub struct Files<'a> {
    changed: BTreeMap<PathBuf, &'a Replacement>,
}

impl<'a> Files<'a> {
    pub fn new(changes: &'a [Replacement]) -> Self {
        let real = |change: &'a Replacement| Some((change.path.canonicalize().ok()?, change));
        Self { changed: changes.iter().filter_map(real).collect() }
    }

    /// The names of the changed files that a module could read with `file`.
    pub fn changed_names(&self) -> Vec<&str> {
        self.changed.keys().filter(|path| !is_code(path)).map(|path| name(path)).collect()
    }

    fn change(&self, path: &Path) -> Option<&Replacement> {
        self.changed.get(&path.canonicalize().ok()?).copied()
    }

    fn parse(&self, path: &Path) -> Option<Both<Body>> {
        let parse = |file: TextFile| hcl::parse(file.text().trim_start_matches('\u{feff}')).ok();
        let old = parse(TextFile::read(path).ok()?)?;
        let new = match self.change(path) {
            Some(change) => parse(TextFile::decode(path, &change.new).ok()?)?,
            None => old.clone(),
        };
        Some([old, new])
    }

    pub fn module(&self, folder: &Path) -> Module {
        let folder = if folder == Path::new("") { Path::new(".") } else { folder };
        let mut module = Module { folder: folder.to_owned(), ..Module::default() };
        for path in files_in(folder, is_code) {
            match self.parse(&path) {
                Some(bodies) => module.bodies.push(bodies),
                None => module.unparsed.extend(self.change(&path).map(|_| path)),
            }
        }
        module
    }

    /// The values of a root module's variables.
    pub fn variables(&self, module: &Module) -> Values {
        let read = |path: &Path| {
            let [old, new] = self.parse(path)?;
            let value = |(old, new): (&hcl::Attribute, &hcl::Attribute)| {
                (old.key().to_owned(), Scope::default().evaluate([old.expr(), new.expr()]))
            };
            Some(Values::from_iter(old.attributes().zip(new.attributes()).map(value)))
        };
        let mut values: Values = module.defaults().collect();
        values.extend(
            files_in(&module.folder, is_automatic).iter().flat_map(|it| read(it)).flatten(),
        );
        // Only the command line says which other files count, and some of them are encrypted.
        let is_other = |path: &&PathBuf| {
            [".tfvars", ".tfvars.json", "terragrunt.hcl"].iter().any(|it| name(path).ends_with(it))
        };
        for path in self.changed.keys().filter(is_other) {
            match read(path) {
                Some(_) if is_automatic(path) => {}
                Some(given) => {
                    let changed = given.into_iter().filter(|(_, [old, new])| old != new);
                    values.extend(changed.map(|(name, _)| (name, unknown(true))));
                }
                None => {
                    let open = values.values_mut().filter(|value| **value == unknown(false));
                    open.for_each(|value| *value = unknown(true));
                }
            }
        }
        values
    }
}

fn files_in(folder: &Path, is_wanted: fn(&Path) -> bool) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| is_wanted(path) && path.is_file()).collect();
    paths.sort();
    paths
}

#[derive(Default)]
pub struct Module {
    pub folder: PathBuf,
    bodies: Vec<Both<Body>>,
    /// Files that change, and that are not valid HCL.
    pub unparsed: Vec<PathBuf>,
}

impl Module {
    pub fn blocks(&self, kinds: &[&str]) -> impl Iterator<Item = Both<&Block>> {
        let all = self.bodies.iter().flat_map(|[old, new]| old.blocks().zip(new.blocks()));
        all.filter(|(old, _)| kinds.contains(&old.identifier())).map(Into::into)
    }

    pub fn defaults(&self) -> impl Iterator<Item = (String, Both<Value>)> {
        self.blocks(&["variable"]).filter_map(|block| {
            let default = attribute(block, "default").map(|it| Scope::default().evaluate(it));
            Some((block[0].labels().first()?.as_str().into(), default.unwrap_or(unknown(false))))
        })
    }

    /// The folder of the module that this block calls, if that is in the repository.
    pub fn source(&self, block: Both<&Block>) -> Option<PathBuf> {
        let [Expression::String(source), _] = attribute(block, "source")? else { return None };
        let is_local = block[0].identifier() == "module" && source.starts_with('.');
        is_local.then(|| self.folder.join(source).canonicalize().ok())?
    }

    pub fn called(&self) -> impl Iterator<Item = PathBuf> {
        self.blocks(&["module"]).filter_map(|block| self.source(block))
    }
}
