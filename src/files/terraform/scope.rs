//! Evaluates a module's expressions before a rewrite and after it. What only Terraform can know gets
//! a placeholder, which differs between the two if the value depends on something that changes.

use std::collections::{BTreeMap, BTreeSet};

use hcl::eval::{Context, Evaluate, Func, FuncArgs, FuncDef, ParamType};
use hcl::{Block, Expression, Identifier, Map, ObjectKey, Value};

use super::module::{Module, Values};

/// Before the rewrite, and after it.
pub type Both<T> = [T; 2];

/// A character for private use, so no real value has it.
const PLACEHOLDER: char = '\u{f8f0}';

pub fn unknown(changes: bool) -> Both<Value> {
    [1, 1 + usize::from(changes)].map(|times| PLACEHOLDER.to_string().repeat(times).into())
}

/// How other expressions name a block. All data sources of one type count as one.
pub fn reference(block: &Block) -> [&str; 2] {
    let label = |index: usize| block.labels().get(index).map_or("", |label| label.as_str());
    match block.identifier() {
        "resource" => [label(0), label(1)],
        kind => [kind, label(0)],
    }
}

pub fn attribute<'a>(block: Both<&'a Block>, name: &str) -> Option<Both<&'a Expression>> {
    let [old, new] = block.map(|block| block.body().attributes().find(|it| it.key() == name));
    Some([old?.expr(), new?.expr()])
}

/// The attributes of a block and of the blocks in it.
pub fn arguments([old, new]: Both<&Block>) -> Vec<(&str, Both<&Expression>)> {
    let own = old.body().attributes().zip(new.body().attributes());
    let inner = old.body().blocks().zip(new.body().blocks());
    (own.map(|(old, new)| (old.key(), [old.expr(), new.expr()])))
        .chain(inner.flat_map(|blocks| arguments(blocks.into())))
        .collect()
}

/// The keys and values of a `for_each`. Both sides are in the order of the text, so they pair up.
pub fn instances(collection: &Both<Value>) -> Option<Vec<(Both<String>, Both<Value>)>> {
    let [old, new] = collection.each_ref().map(|side| match side {
        Value::Object(map) => Some(map.clone()),
        set => as_set(set),
    });
    let (old, new) = (old?, new?);
    let is_known = old.len() == new.len() && !old.keys().any(|key| key.contains(PLACEHOLDER));
    is_known.then(|| old.into_iter().zip(new).map(|(a, b)| ([a.0, b.0], [a.1, b.1])).collect())
}

/// In a loop, each element of a set is its own key.
fn as_set(list: &Value) -> Option<Map<String, Value>> {
    list.as_array()?.iter().map(|item| Some((item.as_str()?.to_owned(), item.clone()))).collect()
}

#[derive(Default)]
pub struct Scope<'a> {
    contexts: Both<Context<'static>>,
    /// By `var`, `local`, `each` or the type of a resource.
    values: BTreeMap<String, Values>,
    changed_files: Vec<&'a str>,
}

enum Definition<'a> {
    Local(Both<&'a Expression>),
    Block(Both<&'a Block>),
}

impl<'a> Scope<'a> {
    pub fn new(module: &Module, variables: Values, changed_files: Vec<&'a str>) -> Self {
        let mut scope = Self { changed_files, ..Self::default() };
        for (name, function) in FUNCTIONS {
            let function = FuncDef::builder().variadic_param(ParamType::Any).build(function);
            scope.contexts.iter_mut().for_each(|it| it.declare_func(name, function.clone()));
        }
        scope.define("var", variables);
        let locals = module.blocks(&["locals"]).flat_map(arguments);
        let locals =
            locals.map(|(name, it)| (["local", name], it[0].to_string(), Definition::Local(it)));
        let blocks = module.blocks(&["resource", "data", "module"]).map(|block| {
            let text =
                arguments(block).into_iter().map(|(_, [old, _])| format!("{old} ")).collect();
            (reference(block[0]), text, Definition::Block(block))
        });
        let mut open: Vec<_> = locals.chain(blocks).collect();
        while !open.is_empty() {
            let names: BTreeSet<_> = open.iter().map(|(name, ..)| *name).collect();
            let (ready, waiting): (Vec<_>, Vec<_>) =
                open.into_iter().partition(|(own, text, _)| {
                    references(text).all(|name| name == *own || !names.contains(&name))
                });
            // In a cycle, nothing is ever ready.
            let (next, rest) = if ready.is_empty() { (waiting, ready) } else { (ready, waiting) };
            for ([space, name], _, definition) in next {
                let value = match definition {
                    Definition::Local(expression) => scope.evaluate(expression),
                    Definition::Block(block) => scope.block(block),
                };
                if !scope.value([space, name]).is_some_and(|[old, new]| old != new) {
                    scope.define(space, [(name.to_owned(), value)].into());
                }
            }
            open = rest;
        }
        scope
    }

    /// Sets `each`.
    pub fn enter(&mut self, key: Both<Value>, value: Both<Value>) {
        self.define("each", [("key".into(), key), ("value".into(), value)].into());
    }

    fn define(&mut self, space: &str, more: Values) {
        let values = self.values.entry(space.to_owned()).or_default();
        values.extend(more);
        for (side, context) in self.contexts.iter_mut().enumerate() {
            let object = values.iter().map(|(name, both)| (name.clone(), both[side].clone()));
            context.declare_var(Identifier::sanitized(space), Value::Object(object.collect()));
        }
    }

    fn value(&self, [space, name]: [&str; 2]) -> Option<&Both<Value>> {
        self.values.get(space)?.get(name)
    }

    /// Of a resource only the keys are known, which another `for_each` may take over.
    fn block(&self, block: Both<&Block>) -> Both<Value> {
        let value = unknown(arguments(block).into_iter().any(|(_, it)| self.may_change(it)));
        let collection = attribute(block, "for_each").map(|it| self.evaluate(it));
        let Some(instances) = collection.as_ref().and_then(instances) else { return value };
        [0, 1].map(|side| {
            let keys = instances.iter().map(|(keys, _)| (keys[side].clone(), value[side].clone()));
            Value::Object(keys.collect())
        })
    }

    fn may_change(&self, [old, new]: Both<&Expression>) -> bool {
        let text = old.to_string();
        old != new
            || references(&text).filter_map(|name| self.value(name)).any(|[old, new]| old != new)
            || text.contains("file") && self.changed_files.iter().any(|name| text.contains(name))
    }

    pub fn evaluate(&self, expression: Both<&Expression>) -> Both<Value> {
        let value = self.exactly(expression).or_else(|| self.in_part(expression));
        value.unwrap_or_else(|| unknown(self.may_change(expression)))
    }

    fn exactly(&self, [old, new]: Both<&Expression>) -> Option<Both<Value>> {
        let text = old.to_string();
        let mut used = references(&text).filter_map(|name| self.value(name));
        // A comparison would take a placeholder for a value, and the evaluator panics on `% 0`.
        let is_comparison = text.contains("==") || text.contains("!=");
        if is_comparison && used.any(|[old, _]| old.to_string().contains(PLACEHOLDER))
            || text.replace("%{", "").contains('%')
        {
            return None;
        }
        Some([old.evaluate(&self.contexts[0]).ok()?, new.evaluate(&self.contexts[1]).ok()?])
    }

    /// The keys of a collection may be known although its values are not.
    fn in_part(&self, expression: Both<&Expression>) -> Option<Both<Value>> {
        match expression {
            [Expression::Array(old), Expression::Array(new)] => {
                let items = old.iter().zip(new).map(|items| self.evaluate(items.into()).into());
                let (old, new): (Vec<Value>, Vec<Value>) = items.unzip();
                Some([old, new].map(Value::Array))
            }
            [Expression::Object(old), Expression::Object(new)] => {
                let mut maps: Both<Map<_, _>> = Default::default();
                for (old, new) in old.iter().zip(new) {
                    let keys = [old.0, new.0].map(|key| match key {
                        ObjectKey::Expression(key) => key.clone(),
                        name => name.to_string().into(),
                    });
                    let entries = self.evaluate(keys.each_ref()).into_iter();
                    let entries = entries.zip(self.evaluate([old.1, new.1]));
                    for (map, (key, value)) in maps.iter_mut().zip(entries) {
                        map.insert(key.as_str()?.to_owned(), value);
                    }
                }
                Some(maps.map(Value::Object))
            }
            [Expression::ForExpr(old), Expression::ForExpr(new)] => {
                let mut loops = [old.clone(), new.clone()];
                for (each, value) in loops.iter_mut().zip(unknown(self.may_change(expression))) {
                    each.value_expr = value.into();
                }
                self.exactly(loops.map(Expression::ForExpr).each_ref())
            }
            _ => None,
        }
    }
}

/// The first two parts of each dotted name, such as `var.nodes`.
fn references(text: &str) -> impl Iterator<Item = [&str; 2]> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).filter_map(|name| {
        let mut parts = name.split('.');
        Some([parts.next()?, parts.next()?])
    })
}

/// The functions that collections of nodes are commonly built with. Any other gives a placeholder.
const FUNCTIONS: [(&str, Func); 8] = [
    ("toset", |list| first(&list, |list| as_set(list).map(Value::Object))),
    ("tolist", |list| first(&list, |list| list.is_array().then(|| list.clone()))),
    ("tomap", |map| first(&map, |map| Some(map.clone()))),
    ("keys", |map| first(&map, |map| Some(map.as_object()?.keys().cloned().collect()))),
    ("values", |map| first(&map, |map| Some(map.as_object()?.values().cloned().collect()))),
    ("flatten", |list| first(&list, |list| Some(Value::Array(flatten(list))))),
    ("concat", |lists| {
        let lists: Option<Vec<_>> = lists.iter().map(Value::as_array).collect();
        Ok(Value::Array(lists.ok_or("")?.into_iter().flatten().cloned().collect()))
    }),
    ("merge", |maps| {
        let maps: Option<Vec<_>> = maps.iter().map(|map| map.as_object().cloned()).collect();
        Ok(Value::Object(maps.ok_or("")?.into_iter().flatten().collect()))
    }),
];

fn first(arguments: &FuncArgs, function: fn(&Value) -> Option<Value>) -> Result<Value, String> {
    arguments.first().and_then(function).ok_or_else(String::new)
}

fn flatten(value: &Value) -> Vec<Value> {
    value.as_array().map_or_else(|| vec![value.clone()], |it| it.iter().flat_map(flatten).collect())
}
