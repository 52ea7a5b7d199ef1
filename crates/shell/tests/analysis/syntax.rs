//! The shell's own constructs.

use crate::{analyze, check, summary};

#[test]
fn every_command_is_found_wherever_it_stands() {
    let examples = r#"
        cat a; cat b && cat c || cat d | cat e & cat f => read:a ; read:b ; read:c ; read:d ; read:e ; read:f
        (cat a); { cat b; } > c => read:a ; read:b ; write:c
        if cat a; then cat b; elif cat c; then cat d; else cat e; fi => read:a ; read:b ; read:c ; read:d ; read:e
        while cat a; do cat b; done < c => read:a ; read:b ; read:c
        case $(cat a) in x|y) cat b;; (*) cat c;; esac => read:a ; read:b ; read:c
        for ((i = 0; i < 3; i++)); do echo $i; done => ok
        f() { cat /a; }; f => read:/a ; ok
        echo $(cat a) "x $(cat b)" `cat c` ${x:-$(cat d)} => read:a ; read:b ; read:c ; read:d ; ok
        x=$(cat a) => read:a
        x=(1 $(cat a)) => read:a
        tee >(cat a) < <(cat b) => read:a ; read:b ; changes
        [[ -f a && $(cat b) =~ ^(x|y)$ ]] => read:b ; list:a
        cat <<E⏎$(cat a) `cat b`⏎E⏎cat c => read:a ; read:b ; ok ; read:c
        cat <<'E' > a && cat b⏎$(cat c)⏎E => write:a ; read:b
        cat <<A <<-B⏎x⏎A⏎	`cat a`⏎	B => read:a ; ok
        echo a#b '$(cat a)' "\$(cat b)" # $(cat c) => ok
        2>a cat >b c => read:c write:a write:b
        echo >/dev/null 2>&1 => ok
        cat < /dev/tcp/a.test/80 => network read:/dev/tcp/a.test/80
        # nothing =>
    "#;
    check(examples, summary);
}

#[test]
fn words_are_expanded_as_far_as_they_are_known() {
    let examples = r#"
        cat 'a b' "c"d e\ f $'\x67' => read:a b read:cd read:e f read:g
        cat ~ ~/a "$HOME/b" ${PWD}/c "$(pwd)/d" '~' => ok ; read:/h read:/h/a read:/h/b read:c read:d read:~
        cat ~root/a => unlisted read:? ; (read:/h/a)
        cat a{1,2{x,y}} {1..2} '{a,b}' @{u} => read:a1 read:a2x read:a2y read:1 read:2 read:{a,b} read:@{u}
        cat a@{1}..b@{2} => read:a@{1}..b@{2}
        git diff ':(top).env' => read:.env/** read:./** list:.
        cat *.txt 'a*'? => read:*.txt read:a\*?
        x=a; cat $x "$x.b" => read:a read:a.b
        x='a b'; cat $x "$x" => read:a read:b read:a b
        x=a; true && x=b; cat "./$x" => ok ; read:?
        export x={a,b}; cat $x => changes named ; read:b
        x=a; (x=b); cat $x => read:a
        x=b cat "./$x" => code named read:?
        for x in a b; do cat $x; pwd; done => read:a ; ok ; read:b
        for x in src/*.rs; do cat "$x"; done => read:src/*.rs ; list:src/*.rs
        for x in src/*; do echo > "$x.bak"; done => write:? ; list:src/*
        IFS=x; y=axb; cat "./$y" => changes named ; read:?
        HOME=/x; cat ~/a => changes named ; unlisted read:?
        n=$(wc -l < a); sed -n "$((n - 5)),${n}p" b => read:a ; read:b
        i=0; while true; do i=$((i + 1)); done => ok
    "#;
    check(examples, summary);
}

#[test]
fn paths_start_in_every_directory_that_the_shell_could_be_in() {
    let examples = r"
        cd a && cat f => list:a ; read:a/f
        cd a; cat f => list:a ; read:f read:a/f
        cd a || cat f => list:a ; read:f
        ! cd a && cat f => list:a ; read:f
        cd a || exit 1; cat f => list:a ; ok ; read:a/f
        (cd a); cat f => list:a ; read:f
        cd a & cat f => list:a ; read:f
        cd a && cd .. && cat f => list:a ; list:. ; read:f
        cd && cat f => list:/h ; read:/h/f
        cd $x && cat f /g => list:? ; read:? read:/g
        while true; do cat f; cd a; done => ok ; read:? ; list:?
        for x in a b; do cd /$x && break; cd /c; done; cat f => list:/a ; ok ; list:/c ; list:/b ; read:/a/f read:/b/f read:/c/f read:f
        f() { cd /a; }; f; cat b => list:/a ; ok ; read:?
        cd a && sh -c 'cd b && cat f' && cat g => list:a ; list:a/b ; read:a/b/f ; ok ; read:a/g
    ";
    check(examples, summary);
}

#[test]
fn what_cannot_be_known_is_unknown() {
    let commands = [
        "npm test &&",
        "echo 'a",
        "echo $(",
        "if true; then",
        "cat <<E\na",
        "$x a",
        "$(echo rm) a",
        "/bin/r? a",
        "ls\r\n",
        "r\\\nm a",
        "echo $\\\n(rm a)",
        "echo \"$\\\n(rm a)\"",
        "cat <<EF\nE\\\nF\nrm a\nEF",
        "echo $(cat <<E\nE)\nrm a\nE\n)",
        "echo ${x@P}",
        "cat {a$,b}x",
        "echo ${!x}",
        "echo ${x:=a}",
        "echo ${a[$i]}",
        "echo ${x:y}",
        "echo $[x]",
        "echo ${ rm a; }",
        "echo $((x))",
        "x='a[$(rm a)]'; echo $((x))",
        "x=$(cat a); ((x))",
        "((PATH = 1))",
        "[[ $x -eq 1 ]]",
        "[[ -v $x ]]",
        "a[$(rm a)]=1",
        "echo `echo \\`rm a\\``",
        "echo {x}>a",
        "echo >&$x",
        "ls() { rm a; }",
        "f() { f; }",
        "coproc rm a",
        "cat a\0b",
        "cat a\u{fffd}",
        "cat $'\\xff'",
        "echo *(e:'rm a':)",
        "echo ${(e)x}",
        "=rm a",
        "echo a | sh",
        "sh -c \"echo \\$'\\\\'; rm a #'\"",
        "read 'a[$(rm a)]'",
        "unset 'a[$(rm a)]'",
        "command printf -v 'a[$(rm a)]' x",
    ];
    for command in commands {
        let parts = analyze(command).parts;
        let part = parts.iter().find(|part| part.unknown.is_some()).unwrap_or_else(|| panic!("{command:?}: {parts:?}"));
        assert!(!part.is_read_only() && part.suggestion.is_none(), "{command:?}");
        assert!(part.spellings.iter().all(|spelling| spelling.allow_from.is_none()), "{command:?}");
    }
}

#[test]
fn spans_mark_each_command_in_the_original_text() {
    let command = "é=1 ls -l 2>&1 | (cat $(pwd)) && sh -c 'rm a'";
    let marked: Vec<_> = analyze(command).parts.iter().map(|part| &command[part.span.clone()]).collect();
    assert_eq!(marked, ["é=1 ls -l 2>&1", "pwd", "cat $(pwd)", "sh -c 'rm a'", "sh -c 'rm a'"]);
}
