//! What is known of the shell at one point of a script.

use std::rc::Rc;

use crate::arg::Arg;
use crate::limits;

#[derive(Clone, PartialEq, Eq)]
pub enum Value {
    Text(Rc<str>),
    /// One of the names that match a pattern.
    Match(Rc<str>),
    Number {
        may_be_empty: bool,
    },
    Unknown,
}

impl Value {
    pub fn is_number(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()),
            other => matches!(other, Self::Number { .. }),
        }
    }
}

/// The absolute directories in which a command could run. Empty if it could be any.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Directories(Rc<[String]>);

impl Directories {
    pub fn one(directory: &str) -> Self {
        Self(Rc::new([directory.to_owned()]))
    }

    pub fn all(&self) -> &[String] {
        &self.0
    }

    fn of(mut all: Vec<String>) -> Self {
        all.sort_unstable();
        all.dedup();
        let too_many = all.len() > limits::DIRECTORIES || all.iter().any(|path| path.len() > limits::VALUE);
        if too_many { Self::default() } else { Self(all.into()) }
    }

    pub fn or(&self, other: &Self) -> Self {
        match (self.all(), other.all()) {
            _ if self == other => self.clone(),
            ([], _) | (_, []) => Self::default(),
            (ours, theirs) => Self::of([ours, theirs].concat()),
        }
    }

    /// Where a program is after it changes to `target`.
    pub fn enter(&self, target: &Arg<'_>) -> Self {
        match target.as_literal() {
            Some(path) if path.starts_with('/') => Self::one(path),
            Some(path) => Self::of(self.0.iter().map(|directory| join(directory, path)).collect()),
            None => Self::default(),
        }
    }

    /// Where the shell is after `cd`. It cancels `..` against the name before it, and if that leads nowhere, lets the
    /// file system resolve it.
    pub fn cd(&self, target: &Arg<'_>) -> Self {
        let mut all = Vec::new();
        for path in self.enter(target).all() {
            let short = cancel_dots(path);
            let exists = |directory: &String| std::path::Path::new(directory).starts_with(&short);
            let only_climbs = target.text.split('/').all(|name| matches!(name, ".." | "." | ""));
            if path.split('/').any(|name| name == "..") && !(only_climbs && self.0.iter().all(exists)) {
                all.push(path.clone());
            }
            all.push(short);
        }
        Self::of(all)
    }
}

pub fn join(directory: &str, path: &str) -> String {
    match path {
        "." | "" => directory.to_owned(),
        _ => [directory.trim_end_matches('/'), "/", path].concat(),
    }
}

pub fn cancel_dots(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

type Variable = (Rc<str>, Value);

/// A function that has been defined, `surely` or only on some paths.
#[derive(Clone, PartialEq, Eq)]
struct Function {
    name: Rc<str>,
    surely: bool,
}

/// Cheap to copy, since every branch has its own.
#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub directories: Directories,
    variables: Option<Rc<Vec<Variable>>>,
    functions: Option<Rc<Vec<Function>>>,
    /// Something has changed how words expand, such as `IFS`, `HOME` or `shopt`.
    pub tampered: bool,
    /// The shell has exited on every path to here.
    pub exited: bool,
}

impl State {
    pub fn new(directories: Directories) -> Self {
        Self { directories, ..Self::default() }
    }

    /// `None` for a variable that comes from the environment.
    pub fn get(&self, name: &str) -> Option<&Value> {
        let (_, value) = self.variables.as_ref()?.iter().find(|(known, _)| **known == *name)?;
        Some(if self.tampered { &Value::Unknown } else { value })
    }

    pub fn set(&mut self, name: &str, value: Value) {
        let is_full = self.variables.as_ref().is_some_and(|variables| variables.len() >= limits::VARIABLES);
        if is_full && self.get(name).is_none() {
            return;
        }
        let variables = Rc::make_mut(self.variables.get_or_insert_default());
        if let Some((_, slot)) = variables.iter_mut().find(|(known, _)| **known == *name) {
            *slot = value;
        } else {
            variables.push((name.into(), value));
        }
    }

    pub fn forget_variables(&mut self) {
        self.variables = None;
    }

    /// After code that could have done anything to the shell.
    pub fn lose_track(&mut self) {
        self.directories = Directories::default();
        self.tampered = true;
    }

    /// Whether `name` is surely a function, or only maybe. `None` if it is not one.
    pub fn function(&self, name: &str) -> Option<bool> {
        let functions = self.functions.as_ref()?;
        let found = functions.iter().find(|function| *function.name == *name).map(|function| function.surely);
        found.or((functions.len() >= limits::VARIABLES).then_some(false))
    }

    pub fn define(&mut self, name: &str, surely: bool) {
        let functions = Rc::make_mut(self.functions.get_or_insert_default());
        if let Some(function) = functions.iter_mut().find(|function| *function.name == *name) {
            function.surely = surely;
        } else if functions.len() < limits::VARIABLES {
            functions.push(Function { name: name.into(), surely });
        }
    }

    /// What holds whichever of two paths was taken.
    pub fn or(mut self, other: &Self) -> Self {
        if self.exited != other.exited {
            return if self.exited { other.clone() } else { self };
        }
        self.directories = self.directories.or(&other.directories);
        if self.variables != other.variables
            && let Some(variables) = &mut self.variables
        {
            // Both paths mostly set the same variables in the same order.
            let mut in_step = other.variables.iter().flat_map(|variables| variables.iter());
            Rc::make_mut(variables).retain_mut(|(name, ours)| {
                let beside = in_step.next().filter(|(theirs, _)| theirs == name).map(|(_, value)| value);
                let Some(theirs) = beside.or_else(|| other.get(name)) else { return false };
                if ours != theirs {
                    let may_be_empty = [&*ours, theirs].contains(&&Value::Number { may_be_empty: true });
                    let numbers = ours.is_number() && theirs.is_number();
                    *ours = if numbers { Value::Number { may_be_empty } } else { Value::Unknown };
                }
                true
            });
        }
        if self.functions != other.functions {
            let ours = self.functions.clone();
            for function in ours.iter().chain(&other.functions).flat_map(|functions| functions.iter()) {
                let surely = [&self, other].iter().all(|state| state.function(&function.name) == Some(true));
                self.define(&function.name, surely);
            }
        }
        self.tampered |= other.tampered;
        self
    }
}

/// The state after a command, by its exit status.
pub struct Outcome {
    pub succeeded: State,
    pub failed: State,
}

impl Outcome {
    pub fn either(self) -> State {
        self.succeeded.or(&self.failed)
    }
}

impl From<State> for Outcome {
    fn from(state: State) -> Self {
        Self { succeeded: state.clone(), failed: state }
    }
}
