//! Splits a plan into what can go to one host each: an agent that has no parent, with all below it.

use std::collections::{BTreeSet, HashMap};

use askup_swarm::Task;

use super::{ANY, checked_label};
use crate::error::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Family {
    /// Indexes into the plan's tasks.
    pub tasks: Vec<usize>,
    pub label: String,
    /// How many tasks of other families have yet to succeed before it can start.
    pub waits_for: usize,
}

/// The families and, for each task, the other families that come after it.
pub(super) fn split(tasks: &[Task]) -> Result<(Vec<Family>, Vec<BTreeSet<usize>>)> {
    let places: HashMap<&str, usize> = tasks.iter().map(|task| task.spec.name.as_str()).zip(0..).collect();
    let parent = |task: &usize| places.get(tasks[*task].spec.parent.as_deref()?).copied();
    let (mut families, mut of_root, mut family_of) = (Vec::<Family>::new(), HashMap::new(), Vec::new());
    for (index, task) in tasks.iter().enumerate() {
        let root = std::iter::successors(Some(index), parent).take(tasks.len()).last().unwrap_or(index);
        let place = *of_root.entry(root).or_insert_with(|| {
            families.push(Family { tasks: Vec::new(), label: ANY.into(), waits_for: 0 });
            families.len() - 1
        });
        let family = &mut families[place];
        if let Some(label) = task.label.as_deref().map(checked_label).transpose()?.filter(|label| label != ANY) {
            if ![ANY, &label].contains(&family.label.as_str()) {
                let (root, other) = (&tasks[root].spec.name, &family.label);
                let why =
                    format!("{root} and the agents below it share a host, but have the labels {other} and {label}");
                return Err(Error::Invalid(why));
            }
            family.label = label;
        }
        family.tasks.push(index);
        family_of.push(place);
    }
    let mut dependents = vec![BTreeSet::new(); tasks.len()];
    for (task, &family) in tasks.iter().zip(&family_of) {
        for &earlier in task.after.iter().filter_map(|name| places.get(name.as_str())) {
            if family_of[earlier] != family && dependents[earlier].insert(family) {
                families[family].waits_for += 1;
            }
        }
    }
    match never_ready(&families, &dependents) {
        Some(family) => Err(Error::Invalid(format!(
            "{} would wait for ever: across hosts, a parent and its children start together, once all that any of them \
             comes `after` has succeeded",
            tasks[family.tasks[0]].spec.name
        ))),
        None => Ok((families, dependents)),
    }
}

fn never_ready<'a>(families: &'a [Family], dependents: &[BTreeSet<usize>]) -> Option<&'a Family> {
    let mut waits: Vec<usize> = families.iter().map(|family| family.waits_for).collect();
    let mut ready: Vec<usize> = (0..waits.len()).filter(|family| waits[*family] == 0).collect();
    while let Some(family) = ready.pop() {
        for &next in families[family].tasks.iter().flat_map(|task| &dependents[*task]) {
            waits[next] -= 1;
            ready.extend((waits[next] == 0).then_some(next));
        }
    }
    waits.iter().position(|left| *left > 0).map(|family| &families[family])
}

#[cfg(test)]
mod tests {
    use askup_protocol::{AgentSpec, Launch};

    use super::*;

    fn task(name: &str, parent: Option<&str>, after: &[&str], label: Option<&str>) -> Task {
        let spec = AgentSpec { parent: parent.map(Into::into), ..AgentSpec::new(name, Launch::InProcess, "/p") };
        Task {
            after: after.iter().map(|name| (*name).into()).collect(),
            label: label.map(Into::into),
            ..Task::new(spec)
        }
    }

    #[test]
    fn children_go_with_their_parent_and_bring_their_needs() {
        let child = task("child", Some("lead"), &["build", "lead"], Some("GPU"));
        let (families, dependents) =
            split(&[child, task("build", None, &[], None), task("lead", None, &["build"], None)]).unwrap();
        let family =
            |tasks: &[usize], label: &str, waits_for| Family { tasks: tasks.into(), label: label.into(), waits_for };
        assert_eq!(families, [family(&[0, 2], "gpu", 1), family(&[1], ANY, 0)]);
        assert_eq!(dependents, [[].into(), [0].into(), [].into()]);
    }

    #[test]
    fn what_no_host_could_ever_take_is_refused() {
        let error = |tasks: &[Task]| split(tasks).unwrap_err().to_string();
        let (lead, between) = (task("lead", None, &[], Some("a")), task("between", None, &["lead"], None));
        assert!(error(&[lead.clone(), task("child", Some("lead"), &[], Some("b"))]).contains("labels a and b"));
        assert!(error(&[lead, between, task("child", Some("lead"), &["between"], None)]).contains("wait for ever"));
        assert!(error(&[task("x", None, &[], Some("a.>"))]).contains("not a label"));
    }
}
