//! The manual's links, commands and files. `vendors/real_guide.rs` runs the guide itself.

#[path = "support/markdown.rs"]
mod markdown;
mod support;

use markdown::Page;
use support::World;

#[test]
fn links_lead_to_existing_files_and_headings() {
    let mut broken = Vec::new();
    for page in Page::read_all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !target.exists()
                || !(anchor.is_empty() || Page::read(target).anchors.iter().any(|known| known == anchor))
            {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn example_commands_use_existing_subcommands_and_flags() {
    let (world, mut failures, mut checked_count) = (World::new(), Vec::new(), 0);
    for page in Page::read_all() {
        for line in page.list_blocks("sh").flat_map(str::lines).filter(|line| line.starts_with("askup ")) {
            let words = shlex::split(line.trim_end_matches('\\')).unwrap_or_default();
            let is_own_word = |word: &&String| !["--", "|", ">", "<", "&", "&&", "||"].contains(&word.as_str());
            // Arguments are parsed in order, so an unknown one fails before `--help` is reached.
            let arguments = words.iter().skip(1).take_while(is_own_word).map(String::as_str).chain(["--help"]);
            let finished = world.run(&Vec::from_iter(arguments));
            checked_count += 1;
            if finished.code != 0 && !finished.stderr.contains("invalid value") {
                failures.push(format!("{}: {line}: {}", page.path.display(), finished.stderr));
            }
        }
    }
    assert_eq!(failures, [""; 0]);
    assert!(checked_count > 30);
}

#[test]
fn example_settings_load() {
    let world = World::new();
    let pages = Page::read_all();
    let is_settings =
        |block: &&str| ["\"permissions\"", "\"classifier\"", "\"telegram\""].iter().any(|key| block.contains(key));
    let blocks = Vec::from_iter(pages.iter().flat_map(|page| page.list_blocks("json")).filter(is_settings));
    assert!(blocks.len() > 2);
    for block in blocks {
        world.write("settings.json", block);
        let finished = world.run(&["check", "--settings", "settings.json", "--", "ls"]);
        assert!(finished.code != 2, "{block}\n{}", finished.stderr);
    }
}
