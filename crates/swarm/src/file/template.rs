//! Making many agents from one.

use std::path::Path;

use askup_protocol::{Launch, limits};

use crate::Task;

const PLACEHOLDER: &str = "{item}";
const VARIABLE: &str = "ASKUP_ITEM";

/// Programs that take code as an argument, by the start of their name, with the letters of the options that bring it.
const INTERPRETERS: [(&str, &str); 10] = [
    ("sh", "c"),
    ("bash", "c"),
    ("dash", "c"),
    ("zsh", "c"),
    ("ksh", "c"),
    ("fish", "c"),
    ("python", "c"),
    ("node", "ep"),
    ("perl", "eE"),
    ("ruby", "e"),
];

fn command(task: &Task) -> &[String] {
    match &task.spec.launch {
        Launch::Command(command) | Launch::Vendor { command, .. } => command,
        Launch::InProcess => &[],
    }
}

pub(super) fn mentions_item(task: &Task) -> bool {
    let options = task.options.args.iter().chain(task.options.env.values());
    let mut texts = command(task).iter().chain(&task.spec.prompt).chain(options);
    texts.any(|text| [PLACEHOLDER, VARIABLE, "$ARGUMENTS"].iter().any(|mark| text.contains(mark)))
}

/// A copy that is called `NAME-number`.
pub(crate) fn number_task(template: &Task, number: usize) -> Task {
    let mut task = template.clone();
    task.spec.agent_type = Some(template.spec.name.clone());
    task.spec.name = format!("{}-{number}", template.spec.name);
    task
}

/// One copy of `template` for each item. An item is always text, so it is refused a place inside a script.
pub fn for_each_item(template: &Task, items: &[String]) -> Result<Vec<Task>, String> {
    if items.len() > limits::AGENTS {
        return Err(format!(
            "the list has {} items, and a swarm can have at most {} agents",
            items.len(),
            limits::AGENTS
        ));
    }
    if script_in(command(template)).is_some_and(|script| script.contains(PLACEHOLDER)) {
        return Err(format!(
            "{PLACEHOLDER} inside a script would run each line as code; write \"${VARIABLE}\" there, or pass \
             {PLACEHOLDER} as an argument of its own"
        ));
    }
    let instance = |(index, item): (usize, &String)| {
        let mut task = number_task(template, index + 1);
        if let Launch::Command(command) | Launch::Vendor { command, .. } = &mut task.spec.launch {
            command.iter_mut().for_each(|word| *word = word.replace(PLACEHOLDER, item));
        }
        for text in task.options.args.iter_mut().chain(task.options.env.values_mut()) {
            *text = text.replace(PLACEHOLDER, item);
        }
        if let Some(prompt) = &mut task.spec.prompt {
            *prompt = prompt.replace("$ARGUMENTS", PLACEHOLDER).replace(PLACEHOLDER, item);
        }
        task.options.env.insert(VARIABLE.into(), item.clone());
        task
    };
    Ok(items.iter().enumerate().map(instance).collect())
}

/// The code that a shell or an interpreter is given on the command line, wherever that comes in it.
fn script_in(command: &[String]) -> Option<&String> {
    command.iter().enumerate().find_map(|(index, word)| {
        let name =
            Path::new(word).file_name()?.to_str()?.trim_end_matches(|end: char| end.is_ascii_digit() || end == '.');
        let (_, letters) = INTERPRETERS.iter().find(|(program, _)| *program == name)?;
        let brings_code = |word: &String| {
            let short = word.starts_with('-') && !word.starts_with("--");
            word == "--eval" || (short && word.contains(|letter| letters.contains(letter)))
        };
        command[index + 1..].iter().skip_while(|word| !brings_code(word)).find(|word| !word.starts_with('-'))
    })
}

#[cfg(test)]
mod tests {
    use askup_protocol::AgentSpec;

    use super::*;

    fn expand(words: &[&str]) -> Result<Vec<String>, String> {
        let launch = Launch::Command(words.iter().map(ToString::to_string).collect());
        let tasks = for_each_item(&Task::new(AgentSpec::new("job", launch, "/")), &["a; b".into()])?;
        Ok(command(&tasks[0]).into())
    }

    #[test]
    fn an_item_is_an_argument_and_never_code() {
        assert_eq!(expand(&["wc", "src/{item}"]).unwrap(), ["wc", "src/a; b"]);
        assert_eq!(expand(&["sh", "-c", "wc \"$1\"", "sh", "{item}"]).unwrap()[4], "a; b");
        assert!(expand(&["sh", "-c", "wc {item}"]).is_err());
        assert!(expand(&["askup", "exec", "--", "/bin/bash", "-o", "pipefail", "-ec", "wc '{item}'"]).is_err());
        assert!(expand(&["python3.14", "-c", "open('{item}')"]).is_err());
    }
}
