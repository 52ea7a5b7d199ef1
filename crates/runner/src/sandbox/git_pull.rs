//! Splits the fetch off a `git pull`, because only the fetch runs on the host.

/// Git's own options whose value is the next argument.
const GLOBAL_VALUE_OPTIONS: [&str; 5] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"];
/// The options of `git pull` that it passes to `git fetch`.
const FETCH_FLAGS: &str = "-q --quiet -v --verbose --progress --no-progress --all -a --append -f --force -t --tags \
    --no-tags -p --prune --no-prune --dry-run -k --keep --unshallow --update-shallow -4 --ipv4 -6 --ipv6";
const FETCH_VALUE_OPTIONS: &str =
    "--depth --deepen --shallow-since --shallow-exclude --refmap -o --server-option --negotiation-tip";
/// Its other options whose value is the next argument.
const OTHER_VALUE_OPTIONS: &str = "-s --strategy -X --strategy-option --cleanup --upload-pack";

/// Returns the index of the subcommand, if `arguments` run git.
pub(super) fn find_subcommand(arguments: &[String]) -> Option<usize> {
    let mut index = usize::from(arguments.first()? == "git");
    while index > 0 && arguments.get(index)?.starts_with('-') {
        index += 1 + usize::from(GLOBAL_VALUE_OPTIONS.contains(&arguments[index].as_str()));
    }
    (index > 0).then_some(index)
}

/// Returns the `git fetch` that `arguments` start with, if they are a `git pull`.
pub(super) fn extract_fetch(arguments: &[String]) -> Option<Vec<String>> {
    let index = find_subcommand(arguments).filter(|index| arguments[*index] == "pull")?;
    let is_listed = |list: &str, option: &str| list.split(' ').any(|listed| listed == option);
    let (mut fetch, mut remaining) = ([&arguments[..index], &["fetch".into()]].concat(), arguments[index + 1..].iter());
    while let Some(argument) = remaining.next() {
        let (name, has_value) = argument.split_once('=').map_or((argument.as_str(), false), |(name, _)| (name, true));
        if is_listed(OTHER_VALUE_OPTIONS, argument) {
            remaining.next();
        } else if is_listed(FETCH_VALUE_OPTIONS, name) {
            fetch.push(argument.clone());
            fetch.extend(if has_value { None } else { remaining.next().cloned() });
        } else if !argument.starts_with('-') || is_listed(FETCH_FLAGS, argument) {
            fetch.push(argument.clone());
        }
    }
    Some(fetch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_fetch_from_pull() {
        for (line, expected) in [
            ("git pull", Some("git fetch")),
            ("git -C pull pull -q --rebase origin main", Some("git -C pull fetch -q origin main")),
            ("git pull -X theirs --depth 1 --deepen=2 --ff-only up", Some("git fetch --depth 1 --deepen=2 up")),
            ("git push pull", None),
            ("git -C", None),
            ("docker pull image", None),
        ] {
            let arguments = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(extract_fetch(&arguments).map(|fetch| fetch.join(" ")).as_deref(), expected, "{line}");
        }
    }
}
