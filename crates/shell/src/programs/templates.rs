//! Normal forms with placeholders, for commands whose next similar call differs in one value. A wildcard in that
//! position would also match options, so a rule names the placeholder instead: `git push origin {topic-branch}`.

use super::{ParsedOption, Reading, Traits, read_with_options};
use crate::Endpoint;
use crate::arg::Arg;

/// Branches that others build on or deploy from. A push to one is offered only as an exact rule.
const SHARED_BRANCHES: [&str; 12] = [
    "head",
    "main",
    "master",
    "trunk",
    "develop",
    "development",
    "dev",
    "release",
    "prod",
    "production",
    "staging",
    "stable",
];

const PUSH_OPTIONS: &[&str] = &["--set-upstream", "--quiet", "--verbose", "--progress"];
const FETCH_OPTIONS: &[&str] = &[
    "--quiet",
    "--verbose",
    "--progress",
    "--all",
    "--tags",
    "--no-tags",
    "--prune",
    "--depth",
    "--unshallow",
    "--dry-run",
    "--rebase",
    "--ff-only",
    "--autostash",
    "--no-rebase",
    "--no-edit",
];
const API_OPTIONS: &[&str] = &[
    "--raw-field",
    "--field",
    "--method",
    "--jq",
    "--silent",
    "--include",
    "--header",
    "--paginate",
    "--slurp",
    "--template",
    "--cache",
];
/// The options that neither send credentials nor change where curl connects.
const CURL_OPTIONS: &[&str] = &[
    "--silent",
    "--show-error",
    "--location",
    "--fail",
    "--fail-with-body",
    "--include",
    "--head",
    "--verbose",
    "--compressed",
    "--header",
    "--user-agent",
    "--range",
    "--no-buffer",
    "--max-time",
    "--connect-timeout",
    "--retry",
    "--retry-delay",
    "--retry-connrefused",
    "--write-out",
    "--output",
    "--dump-header",
    "--request",
    "--data",
];

pub struct Template {
    pub text: String,
    /// A form with more placeholders, which rules may name but which is not offered.
    pub wider_text: Option<String>,
    /// See [`Part::required_branch`](crate::Part::required_branch).
    pub required_branch: Option<String>,
}

impl Template {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), wider_text: None, required_branch: None }
    }
}

impl Reading<'_> {
    /// The template of the command `args`, of which this is the reading. Its files are still judged one by one.
    pub fn get_template(&self, program: &str, args: &[Arg<'_>]) -> Option<Template> {
        let subcommand = self.subcommands.first().map_or("", |index| &args[*index].text);
        let is_destructive = self.traits.has(Traits::DESTRUCTIVE);
        let permitted: &[&str] = match (program, subcommand) {
            ("git", "push") => PUSH_OPTIONS,
            ("git", "fetch" | "pull") if !is_destructive => FETCH_OPTIONS,
            ("git", "checkout" | "branch") if !is_destructive && self.traits.has(Traits::CHANGES) => &["--quiet"],
            ("gh", "api") => API_OPTIONS,
            ("curl", _) => CURL_OPTIONS,
            ("rm", _) => &["--force", "--verbose"],
            _ if self.is_data_filter => return Some(Template::new("python -c {data-filter}")),
            _ => return None,
        };
        if self.named > 0 || !self.neutral || args.iter().any(|arg| arg.as_literal().is_none()) {
            return None;
        }
        let Reading { parsed, endpoints, .. } = read_with_options(program, args);
        let parsed = parsed?;
        let is_permitted = |name: &str| {
            permitted.contains(&name) || (name == "--" && subcommand != "checkout") || (program, name) == ("git", "-C")
        };
        if !parsed.options.iter().all(|option| is_permitted(&option.name)) {
            return None;
        }
        let operands = parsed.operands.iter().filter(|operand| !operand.may_be_value);
        let operands: Vec<_> = operands.map(|operand| (&*args[operand.index].text, &*operand.text)).collect();
        let is_branch = |name: &str| name.split('/').all(is_word);
        match (program, subcommand, operands.as_slice()) {
            ("git", "push", [(remote, _), (_, branch)]) if is_word(remote) && is_topic_branch(branch) => {
                Some(Template::new(format!("git push {remote} {{topic-branch}}")))
            }
            ("git", "fetch" | "pull", []) => Some(Template::new(format!("git {subcommand} {{options}}"))),
            ("git", "fetch" | "pull", [(remote, _), branches @ ..])
                if is_word(remote) && branches.iter().all(|(branch, _)| is_branch(branch)) =>
            {
                Some(Template::new(format!("git {subcommand} {{options}} {remote} {{branch}}")))
            }
            ("git", "branch", [_] | [_, _]) => Some(Template::new("git branch {branch}")),
            ("git", "checkout", [(branch, _)]) if is_branch(branch) => {
                Some(Template { required_branch: Some((*branch).to_owned()), ..Template::new("git checkout {branch}") })
            }
            ("gh", _, [(endpoint, _)]) => get_api_template(endpoint, &parsed.options, self.has_write_option()),
            ("curl", _, [(url, _)]) => get_curl_template(url, &endpoints, &parsed.options),
            ("rm", _, [_, ..]) => Some(Template::new("rm {file}")),
            _ => None,
        }
    }
}

/// Whether every option of this `name` has the value `method`.
fn has_only_method(options: &[ParsedOption], name: &str, method: &str) -> bool {
    options.iter().filter(|option| option.name == name).all(|option| option.value.as_deref() == Some(method))
}

/// Whether a header asks the server to treat the request as one with another method.
fn overrides_method(options: &[ParsedOption]) -> bool {
    let mut headers = options.iter().filter(|option| option.name == "--header").flat_map(|option| &option.value);
    headers.any(|header| header.starts_with('@') || header.to_ascii_lowercase().contains("method"))
}

fn get_api_template(endpoint: &str, options: &[ParsedOption], is_write: bool) -> Option<Template> {
    let segments: Vec<_> = endpoint.trim_start_matches('/').split('/').collect();
    // `graphql` is one endpoint for every mutation.
    let [first, _, ..] = segments[..] else { return None };
    if overrides_method(options) || !is_word(first) {
        return None;
    }
    if !is_write {
        return Some(Template::new(format!("gh api {first}/{{path}}")));
    }
    let is_number = |segment: &str| segment.bytes().all(|byte| byte.is_ascii_digit());
    let path = segments.iter().map(|segment| if is_number(segment) { "{number}" } else { segment });
    (has_only_method(options, "--method", "POST")
        && segments.len() > 3
        && segments.iter().all(|segment| is_word(segment)))
    .then(|| Template::new(format!("gh api -X POST {}", path.collect::<Vec<_>>().join("/"))))
}

fn get_curl_template(url: &str, endpoints: &[Endpoint], options: &[ParsedOption]) -> Option<Template> {
    let [Endpoint::Known { host, port }] = endpoints else { return None };
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let has_plain_authority = !rest.split('/').next()?.contains(['@', '{', '[', '\\']);
    if !has_plain_authority || !matches!(scheme, "http" | "https") || overrides_method(options) {
        return None;
    }
    let is_default_port = matches!((scheme, port), ("http", 80) | ("https", 443));
    let origin = if is_default_port { format!("{scheme}://{host}") } else { format!("{scheme}://{host}:{port}") };
    let is_loopback = matches!(&**host, "localhost" | "127.0.0.1");
    if options.iter().all(|option| option.name != "--data") && has_only_method(options, "--request", "GET") {
        let follows_redirects = options.iter().any(|option| option.name == "--location");
        let wider_text =
            (is_loopback && !follows_redirects).then(|| format!("curl {scheme}://localhost:{{port}}/{{path}}"));
        return Some(Template { wider_text, ..Template::new(format!("curl {origin}/{{path}}")) });
    }
    (is_loopback && has_only_method(options, "--request", "POST"))
        .then(|| Template::new(format!("curl -X POST {origin}/{{path}}")))
}

fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// A name such as `v1.2` may be a tag, which starts a release.
fn is_topic_branch(name: &str) -> bool {
    let first_segment = name.split(['/', '-']).next().unwrap_or(name).to_ascii_lowercase();
    let is_version =
        first_segment.trim_start_matches('v').split('.').all(|part| part.parse::<u32>().is_ok()) && !name.contains('-');
    name.split('/').all(is_word)
        && !is_version
        && !name.contains('.')
        && !["refs", "heads", "tags", "gh"].contains(&&*first_segment)
        && !SHARED_BRANCHES.contains(&&*first_segment)
}
