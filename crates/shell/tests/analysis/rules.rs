//! What rules get to match, and which are offered.

use askup_shell::{Suggestion, Walk, prefix_risk};

use crate::{analyze, check};

/// Whether the rule `prefix:*` matches any spelling, or only those open to allow rules.
fn matches(case: &str, allows: bool) -> String {
    let (prefix, command) = case.split_once(" ~ ").unwrap();
    let parts = analyze(command).parts;
    let mut spellings = parts.iter().filter(|part| !(allows && part.delegated)).flat_map(|part| &part.spellings);
    let found = spellings.any(|spelling| {
        (!allows || spelling.allow_from.is_some_and(|from| from <= prefix.len()))
            && spelling.text.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    });
    if found { "yes" } else { "no" }.into()
}

#[test]
fn allow_rules_look_only_through_what_cannot_change_the_program() {
    let examples = r#"
        npm test ~ NODE_ENV=test timeout 5 nice -n 1 npm  'test' --watch 2>&1 => yes
        npm test ~ env CI=1 /usr/bin/npm test => yes
        npm test ~ rtk npm --silent test => yes
        npm test ~ zsh -lc 'npm test' => yes
        git commit ~ git -C src commit -m "$(cat <<'E'⏎a⏎E⏎)" => yes
        cargo test ~ cargo +nightly --offline test => yes
        npx tsc ~ npx tsc --noEmit => yes
        sudo ~ sudo make => yes
        A=1 npm test ~ A=1 npm test -- x => yes
        timeout 5 make ~ timeout 5 make all => yes
        git -c a.b=c ~ git -c a.b=c log => yes
        npm test ~ PATH=. npm test => no
        npm test ~ env NODE_OPTIONS=-r./x npm test => no
        npm test ~ ./npm test => no
        npm test ~ NPM test => no
        npm test ~ ./timeout 5 npm test => no
        npm test ~ sudo npm test => no
        npm test ~ npx npm test => no
        npm test ~ eval npm test => no
        npm test ~ 'npm test' => no
        npm test ~ npm test $x => no
        timeout ~ timeout 5 make => no
        env ~ env make => no
        git ~ git -c a.b=c log => no
        git log ~ git -c a.b=c log => no
        cargo test ~ cargo test --config x => no
        cargo test ~ cargo +/x test => no
        uv run ~ uv run cargo test --config x => no
        go test ~ xargs go test => no
        export ~ export PATH=. => no
    "#;
    check(examples, |case| matches(case, true));
}

#[test]
fn deny_rules_look_through_every_disguise() {
    let examples = r#"
        rm a ~ A=1 env -u B sudo -u me /x/r""m 'a' => yes
        rm ~ x=rm; $x a => yes
        rm ~ {rm,a} => yes
        rm ~ RM a => yes
        rm ~ find . -exec rm {} + => yes
        rm ~ xargs -0 rm => yes
        rm ~ uv run --unknown x rm a => yes
        rm ~ sudo sh -c 'eval "rm a"' => yes
        rm ~ go test -exec rm => yes
        rimraf ~ npx -y rimraf@5 a => yes
        pip install ~ python3 -m pip install a => yes
        git push ~ git -C . -c a=b --no-pager push => yes
        git push ~ git --unknown x push => yes
        git push --force ~ /usr/bin/git -p push "--force" => yes
        npm publish ~ npm --tag next publish => yes
        aws s3 rb ~ aws --profile p s3 rb x => yes
        aws s3 rb ~ aws s3 --profile p rb x => yes
        git push ~ git log --oneline push $x => no
        rm ~ echo rm a => no
        git push ~ git commit -m push => no
    "#;
    check(examples, |case| matches(case, false));
}

#[test]
fn offers_are_narrow_and_reusable() {
    let examples = r#"
        npm test -- --watch => npm test:*
        timeout 9 npm run build => npm run build:*
        npm run => npm run
        pnpm --filter a lint --fix => pnpm run lint:*
        git -C src commit -m x => git commit:*
        git push origin main => git push origin main
        git reset HEAD~1 => git reset HEAD~1
        rm a.txt => rm {file}
        rm -r a => rm -r a
        git push -u origin me/fix-it => git push origin {topic-branch}
        git push origin HEAD:main => git push origin HEAD:main
        git push origin +fix => git push origin +fix
        git push origin v1.2 => git push origin v1.2
        git push --no-verify origin fix => git push --no-verify origin fix
        git -C src branch -m a => git branch -m:*
        gh api repos/a/b/issues/7/comments -f body=c => gh api -X POST repos/a/b/issues/{number}/comments
        gh api repos/a/b/issues/7 -X DELETE => gh api repos/a/b/issues/7 -X DELETE
        curl -s localhost:3000/a => curl http://localhost:3000/{path}
        curl -x b.test https://a.test => curl -x b.test https://a.test
        bun ./a.ts serve --all => bun ./a.ts serve:*
        make -j4 test => make test
        make -j 4 test => make test
        make => make
        python3 tools/a.py --all => python3 tools/a.py:*
        python3 -m pytest -x => python3 -m pytest:*
        python3 -c 'print(1)' => python -c {data-filter}
        python3 -c 'import os' => python3 -c 'import os'
        npx tsc --noEmit => npx tsc:*
        A=1 go test ./... => A=1 go test:*
        ./run.sh --fast => ./run.sh:*
        tool sync now a.txt => tool sync now:*
        terraform destroy -auto-approve => terraform destroy -auto-approve
        tool a.txt => tool a.txt
        python3 - <<E⏎import os⏎E =>
        cat a | python3 =>
        rm $x =>
        rm *.o =>
        API_KEY=abc npm test =>
        curl -H 'Authorization: Bearer abc' https://a.test => curl https://a.test/{path}
        curl -H 'Authorization: Bearer abc' -d a https://a.test =>
        curl https://me:abc@a.test =>
        ls =>
    "#;
    check(examples, |command| {
        let offers = analyze(command).parts.into_iter().filter_map(|part| part.suggestion);
        let text = |offer| match offer {
            Suggestion::Exact(text) => text,
            Suggestion::Prefix(text) => text + ":*",
        };
        offers.map(text).collect::<Vec<_>>().join(", ")
    });
}

#[test]
fn broad_prefixes_are_told_apart() {
    let examples = "
        python3 => Interpreter
        /usr/bin/python3.13 -u => Interpreter
        python -m => Interpreter
        node -e => Interpreter
        env A=1 bash -c => Interpreter
        go run => Interpreter
        sudo => RunsAnything
        timeout 5 => RunsAnything
        npx => RunsAnything
        npm => RunsAnything
        uv run => RunsAnything
        mise exec -- => RunsAnything
        ssh host => RunsAnything
        rm => Destructive
        git push => Destructive
        git stash => Destructive
        npm publish => Destructive
        terraform destroy => Destructive
        python a.py =>
        uv run pytest =>
        npm test =>
        git commit =>
        tool =>
    ";
    check(examples, |prefix| prefix_risk(prefix).map(|risk| format!("{risk:?}")).unwrap_or_default());
}

#[test]
fn a_walk_has_the_filters_of_its_program() {
    let examples = "
        rg x => -hidden -ignored
        rg -u x => -hidden
        rg -uu -L x => links
        rg x -g '*.{ts,tsx}' -t go -g '!**/gen/**' => -hidden -ignored +*.ts +*.tsx +*.go -gen/
        rg x -t sh =>
        rg x -g '!*.md' -g '*.md' =>
        grep -r x --include=*.rs --exclude=a.rs --exclude-dir target => +*.rs -a.rs -target/
        grep -r x --exclude=a --include=*.rs =>
        git grep x -- '*.go' => tracked +*.go
        find . -type f -name '*.go' -exec cat {} + => +*.go
        find . -name '*.go' -o -name a -exec cat {} + => links +a
        find . -type f '(' -name a -o -name b ')' ! -path '*/c/*' -exec cat {} + => +a +b -c/
        find . -type f ! '(' -name a ')' -exec cat {} + =>
        find . ! -name '*.go' -type f -exec cat {} + =>
    ";
    check(examples, |command| {
        let walk: Walk = *analyze(command)
            .parts
            .into_iter()
            .flat_map(|part| part.paths)
            .filter_map(|path| path.walk)
            .find(|walk| !walk.tracked_only || !walk.include.is_empty())
            .unwrap();
        let flags = [
            (walk.skips_hidden, "-hidden"),
            (walk.skips_ignored, "-ignored"),
            (walk.tracked_only, "tracked"),
            (walk.follows_links, "links"),
        ];
        let words = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| (*word).to_owned());
        let words = words.chain(walk.include.iter().map(|name| format!("+{name}")));
        let words = words.chain(walk.exclude.iter().map(|name| format!("-{name}")));
        words.chain(walk.exclude_dirs.iter().map(|name| format!("-{name}/"))).collect::<Vec<_>>().join(" ")
    });
}
