//! Judges tool calls by rules, modes and settings.
//!
//! A [`Store`] loads settings and hands out a [`Judge`] for each agent's context. The judge turns a call into a
//! [`Verdict`]. Nothing here is async, and judging touches the disk only through a [`FileSystem`].
//!
//! ```
//! use askup_policy::{NoFiles, Places, Store};
//! use askup_terms::{Call, Layer, RuleSet, Ruling, Scope, Source};
//!
//! let rules = RuleSet { allow: vec!["Bash(cargo test:*)".into()], ..RuleSet::default() };
//! let layers = vec![Layer::new(Source::CliArg, "--allowed-tools", rules).into()];
//! let judge = Store::new(Places::default()).judge_alone(Scope { dir: "/p".into(), settings: vec![], layers }, None)?;
//!
//! let call = Call::shell("cargo test --lib", "/p");
//! assert_eq!(judge.evaluate(&call, &call.parse()?, &NoFiles).ruling, Ruling::Allow);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod concurrency;
mod confinement;
mod error;
mod evaluate;
mod fs;
mod git;
mod index;
mod judge;
mod listing_cache;
mod path;
mod places;
mod policy;
mod presets;
mod review;
mod rule;
mod sensitive;
pub mod settings;
mod store;
mod subtree_cache;
mod verdict;
mod wildcard;
mod zones;

pub use confinement::{Confinement, SearchScope};
pub use error::{Error, Problem, Severity};
pub use evaluate::MAX_ENTRIES;
pub use fs::{Disk, FileSystem, Kind, NoFiles};
pub use git::{Commits, Repository, TrackedFiles};
pub use judge::{Grant, Judge};
pub use listing_cache::{EntryFilter, Listing};
pub use places::{Places, Project};
pub use presets::{PRESETS, Preset, find_registry_rules, generate_swarm_file};
pub use review::{Flaw, Reviewed};
pub use rule::{Breadth, Rule, RuleError, rule_text};
pub use sensitive::is_secret;
pub use store::{Store, Untrusted, VendorTrust, validate_layer, validate_rule};
pub use verdict::{Cause, Citation, Description, Part, Verdict};
