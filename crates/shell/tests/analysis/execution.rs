//! What commands need from the host, the network and the project.

use askup_shell::{Endpoint, Part, ProjectCode, host_programs, needs_host};

use crate::{analyze, check};

fn describe_parts(command: &str, describe: impl Fn(&Part) -> Vec<String>) -> String {
    analyze(command).parts.iter().flat_map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn only_commands_with_credentials_or_a_daemon_need_the_host() {
    let examples = "
        sh check.sh && timeout 9 git -C src push origin 'a b' => git -C src push origin 'a b'
        git pull; git status => git pull
        git clone git@a.test:b/c => git clone git@a.test:b/c
        git clone ssh://a.test/b => git clone ssh://a.test/b
        git clone https://a.test/b =>
        git clone ../b =>
        gh pr view 1 | head => gh pr view 1
        gh --version =>
        docker compose logs => docker compose logs
        kubectl get pods => kubectl get pods
        rsync -a src host:out => rsync -a src host:out
        rsync -a src out =>
        wrangler pages dev =>
        wrangler pages deploy => wrangler pages deploy
        ./gh pr view =>
    ";
    check(examples, |command| {
        describe_parts(command, |part| part.host_command.iter().map(|command| command.text.clone()).collect())
    });
    assert!(needs_host(&["git", "fetch"]) && !needs_host(&["git", "commit"]));
    assert!(
        ["git", "gh", "ssh", "ssh-add", "rsync"].iter().all(|name| host_programs().any(|program| program == *name))
    );
    assert!(!host_programs().any(|program| program == "cargo"));
}

#[test]
fn project_code_is_classified() {
    let examples = "
        cat a => none
        ssh host uptime => none
        docker ps => none
        aws s3 ls => none
        git push => git pre-push reference-transaction
        gh pr view => git
        make test => always
        ./run.sh => always
        unknown-tool => always
        $x => always
        docker build . => always
        docker buildx bake => always
        ssh -F config host => always
        PATH=. git fetch => always
        git -c core.hooksPath=x fetch => always
    ";
    check(examples, |command| {
        describe_parts(command, |part| match part.project_code {
            ProjectCode::None => vec!["none".into()],
            ProjectCode::Git { hooks } => vec![format!("git {}", hooks.join(" ")).trim().into()],
            ProjectCode::Always => vec!["always".into()],
        })
    });
}

#[test]
fn endpoints_come_from_urls() {
    let examples = r#"
        curl -s https://A.test./x?y=1 => a.test:443
        curl a.test:8080/x b.test => a.test:8080, b.test:80
        curl 'http://me:pw@[::1]:3000' => ::1:3000
        curl "https://a.test/$x" => a.test:443
        curl "https://a.test$x" => ?
        curl 'https://a.test\@b.test/' => ?
        curl 'https://{a,b}.test/' => ?
        curl file:///a =>
        wget https://a.test/f => a.test:443
        git clone https://a.test/b => a.test:443
        pip install git+https://a.test/b => a.test:443
        git fetch https://a.test/b =>
        echo https://a.test =>
    "#;
    let describe = |endpoint: &Endpoint| match endpoint {
        Endpoint::Known { host, port } => format!("{host}:{port}"),
        Endpoint::Computed => "?".into(),
    };
    check(examples, |command| describe_parts(command, |part| part.endpoints.iter().map(describe).collect()));
}

#[test]
fn git_patches_are_reads_of_tracked_files() {
    let examples = "
        git diff => [] []
        git diff main -- src docs => [] [src docs] history
        git diff src => [src] [] history
        git diff -- src $x => [] []
        git log -p => [] [] history
        git diff --stat =>
        git log --oneline =>
        git show HEAD:a.txt => [HEAD:a.txt] [] history
    ";
    check(examples, |command| {
        describe_parts(command, |part| {
            let reads = part.tracked_read.iter().map(|read| {
                let history = if read.includes_history { " history" } else { "" };
                format!("[{}] [{}]{history}", read.ambiguous_operands.join(" "), read.pathspecs.join(" "))
            });
            reads.collect()
        })
    });
}
