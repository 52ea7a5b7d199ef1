//! The rules of each preset.

use super::Preset;

/// The families of scripts that `$run` may start. `test:**` is every script whose name starts with `test:`.
macro_rules! script_families {
    ($run:literal) => {
        concat!($run, " {build,test,lint,format,fmt,check,typecheck,type-check,generate,codegen}{:*,:**,-*}")
    };
}

const OTHER_SCRIPTS: &str =
    "npm run {types,tsc,verify,validate,compile,coverage,e2e,unit,knip,bench,fix,gen,ci,eslint,prettier,docs:build}:*";

/// The targets that `$run` may start. `test-*` matches one target only.
macro_rules! targets {
    ($run:literal) => {
        concat!(
            $run,
            " {{build,test,check,lint,fmt,format}{,-*},all,tests,typecheck,vet,verify,compile,coverage,bench}"
        )
    };
}

macro_rules! other_targets {
    ($run:literal) => {
        concat!($run, " {ci,docs,generate,{unit,integration}-test{,s}}")
    };
}

const fn toolchain(name: &'static str, signs: &'static [&'static str], allow: &'static [&'static str]) -> Preset {
    Preset { name, summary: "build, test, lint and format", signs, allow }
}

pub const PRESETS: &[Preset] = &[
    Preset {
        name: "edits",
        summary: "create, change and move files inside the project",
        signs: &[],
        allow: &[
            "{mkdir,touch,cp,mv,tee,mktemp,chmod +x,chmod u+x,chmod 755,chmod 644}:*",
            "sed {,* }-i*",
            "sed -{E,r}i *",
        ],
    },
    Preset {
        name: "git",
        summary: "stage, commit, branch, stash and merge locally",
        signs: &[".git"],
        allow: &[
            "git {add,commit,switch,checkout -b,mv,rm,merge,rebase,cherry-pick,revert}:*",
            "git {restore --staged,reset --soft,reset HEAD}:*",
            "git {reset,reset HEAD~*,reset HEAD^,worktree prune,{branch,checkout} <branch>}",
            "git branch {-m,-d}:*",
            "git stash {push,save,pop,apply}:*",
            "git {stash,stash -u,stash --include-untracked,stash -q,stash --keep-index,checkout -}",
        ],
    },
    Preset {
        name: "github",
        summary: "read issues, pull requests and runs, and fetch",
        signs: &[".github"],
        allow: &[
            "gh pr {view,list,diff,checks,status}:*",
            "gh {issue,run,release,workflow,repo} {view,list}:*",
            "gh {run watch,search,issue status,label list,cache list,ruleset list}:*",
            "gh api {,--paginate }{,/}repos/*/*",
            "gh api {repos,orgs,users,search}/<path>",
            "gh api {user,rate_limit,graphql}:*",
            "gh {auth status,gist list,status,--help}",
            "git {fetch,fetch --prune,fetch --tags,ls-remote,ls-remote --heads,ls-remote --tags} {origin,upstream}:*",
            "git {pull,pull --rebase,pull --ff-only} origin:*",
            "git {fetch,pull} <options>{, origin <branch>, upstream <branch>}",
        ],
    },
    Preset {
        name: "containers",
        summary: "list containers, images and Kubernetes resources, and read their logs",
        signs: &["Dockerfile*", "compose.y*ml", "docker-compose*.y*ml", "kustomization.y*ml", "Chart.yaml", "k8s"],
        allow: &[
            "docker {ps,images,logs,version,info,top,port,stats --no-stream,system df}:*",
            "docker {container,image,volume,network} ls:*",
            "docker{ ,-}compose {ps,logs,ls,top,images,version}:*",
            "kubectl {get,describe,logs,top,explain,version,api-resources,events}:*",
            "kubectl config {current-context,get-contexts}",
        ],
    },
    Preset {
        name: "dev-server",
        summary: "start the development server, and send GET requests to localhost",
        signs: &["package.json"],
        allow: &[
            "npm run {dev,preview}:*",
            "{next,astro,nuxt} dev:*",
            "curl http://localhost:<port>/<path>",
            "kill {%1,$!}",
        ],
    },
    Preset {
        name: "json",
        summary: "filter JSON and text with Python's standard library",
        signs: &["package.json", "pyproject.toml", "requirements*.txt", "Cargo.toml", "go.mod"],
        allow: &["python -c <data-filter>", "python{,3} -m json.tool:*"],
    },
    toolchain(
        "rust",
        &["Cargo.toml"],
        &[
            "cargo {build,b,check,c,test,t,bench,clippy,fmt,doc,tree,metadata}:*",
            "cargo {nextest run,nextest list,llvm-cov,insta test,deny check,machete,expand}:*",
            "rustfmt:*",
            "{cargo,rustc} {--version,-V}",
            "{cargo {fetch,fetch --locked,audit,version,--list},rustup show}",
        ],
    ),
    toolchain(
        "go",
        &["go.mod", "go.work"],
        &[
            "go {build,test,vet,fmt,generate,doc,list,version,tool cover}:*",
            // `GOPROXY` can hold a password.
            "go env GO{PATH,ROOT,BIN,MOD,MODCACHE,WORK,VERSION,OS,ARCH,OS GOARCH}",
            "go mod {tidy,download,verify,graph,why}:*",
            "go {work sync,mod vendor,clean -testcache}",
            "{gofmt,gofumpt,goimports} {,* }-w *",
            "{staticcheck,govulncheck,gosec,revive,errcheck,golangci-lint {run,fmt,version}}:*",
        ],
    ),
    toolchain(
        "npm",
        &["package.json"],
        &[
            script_families!("npm run"),
            OTHER_SCRIPTS,
            "{tsc,tsgo,vue-tsc,svelte-check,eslint,prettier,biome,oxlint,oxfmt,stylelint,knip,publint,dprint {check,fmt}}:*",
            "{jest,vitest,mocha,ava,playwright test,cypress run,ng test}:*",
            "node --test{, test/*, tests/*, src/*}",
            "{tsup,tsdown,{vite,next,nuxt,astro,ng,react-scripts} build,{next,ng} lint,astro check}:*",
            "prisma {generate,validate,format}:*",
            "npm {ls,list,why,explain,outdated,view,info,show,root}:*",
            "npm {ci,install,i,audit,run}",
        ],
    ),
    toolchain(
        "pnpm",
        &["pnpm-lock.yaml", "pnpm-workspace.yaml"],
        &["pnpm {ls,list,why,outdated,view}:*", "pnpm {install,i,audit,--version,-v}"],
    ),
    toolchain("yarn", &["yarn.lock"], &["yarn {why,list,outdated}:*", "yarn{, install, --version, -v}"]),
    toolchain(
        "bun",
        &["bun.lock", "bun.lockb", "bunfig.toml"],
        &["bun {test,build,outdated,why}:*", "bun {install,i,pm ls}"],
    ),
    toolchain(
        "deno",
        &["deno.json", "deno.jsonc"],
        &["deno {test,lint,fmt,check,bench}:*", script_families!("deno task")],
    ),
    toolchain("turbo", &["turbo.json", "nx.json"], &[script_families!("npm run"), OTHER_SCRIPTS, "nx show:*"]),
    toolchain(
        "python",
        &["pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "tox.ini", "Pipfile"],
        &[
            "{pytest,ruff check,ruff format,mypy,pyright,basedpyright,ty check,pyrefly check,black,isort,flake8,pylint,bandit}:*",
            "coverage {report,html,xml,json,combine,erase}:*",
            "python{,3} -m {unittest,doctest,py_compile,compileall}:*",
            "python{,3} manage.py {test,check,showmigrations,makemigrations --check}:*",
            "{tox,nox,hatch test,hatch fmt,source .venv/bin/activate}",
            "{python{,3} -m venv {.venv,venv},mkdocs build{, --strict}}",
            // pip outside a virtual environment installs globally.
            "{.venv,venv}/bin/{,python -m }pip install {-e .,-r requirements.txt,-r requirements-dev.txt}",
            "python{,3} -m pip {list,show,check}:*",
            "tox {py*,lint,type}",
            "nox {test,tests,lint}",
        ],
    ),
    toolchain(
        "uv",
        &["uv.lock"],
        &[
            "uv {sync,lock,build,venv}",
            "uv {tree,pip {list,show,freeze,check,tree}}:*",
            "uv pip install {.,-r requirements.txt}",
        ],
    ),
    toolchain("poetry", &["poetry.lock"], &["poetry {install,lock,build,--version}", "poetry {check,show}:*"]),
    toolchain(
        "maven",
        &["pom.xml"],
        &[
            "mvn {clean,validate,compile,test-compile,test,verify,package,spotless:{check,apply},-version,checkstyle:check,dependency:tree}",
        ],
    ),
    toolchain(
        "gradle",
        &["build.gradle*", "settings.gradle*"],
        &[
            "gradle {clean,build,check,classes,jar,tasks,projects,dependencies,integrationTest,jvmTest,allTests,apiCheck,jacocoTestReport,--version}",
            "gradle {test,compile,assemble,lint,spotless,ktlint,detekt,checkstyle,kover}*",
            "ktlint:*",
        ],
    ),
    toolchain("scala", &["build.sbt"], &["sbt {clean,compile,test,scalafmtAll,scalafmtCheckAll}"]),
    toolchain(
        "dotnet",
        &["*.sln", "*.slnx", "*.csproj", "*.fsproj"],
        &["dotnet {build,test,pack,format,restore,clean,list}:*", "dotnet {--version,--info,tool restore}"],
    ),
    toolchain(
        "ruby",
        &["Gemfile"],
        &[
            "{rspec,rubocop,standardrb,brakeman}:*",
            "rails {test,test:system,routes,zeitwerk:check}:*",
            "rake{, test, spec, rubocop, lint}",
            "bundle {install,check,list,outdated}",
        ],
    ),
    toolchain(
        "php",
        &["composer.json"],
        &[
            "{phpunit,paratest,pest,phpstan,psalm,phpcs,phpcbf,pint,php-cs-fixer}:*",
            "composer {test,lint,analyse,format,check,validate,show,outdated}:*",
            "composer {test,lint}:**",
            "{php artisan test,php artisan route:list}:*",
            "composer {run,run-script} {test,lint,analyse,format}:*",
            "composer {install,dump-autoload,audit}",
        ],
    ),
    toolchain(
        "elixir",
        &["mix.exs"],
        &[
            "mix {compile,test,format,credo,dialyzer,xref,coveralls,sobelow,help,docs,check}:*",
            "mix {deps,deps.get,deps.compile,deps.tree,phx.routes,precommit}",
        ],
    ),
    toolchain("swift", &["Package.swift"], &["{swift build,swift test,swift format,swiftlint,swiftformat}:*"]),
    toolchain(
        "dart",
        &["pubspec.yaml"],
        &["{dart,flutter} {test,analyze}:*", "dart format:*", "{dart,flutter} pub get"],
    ),
    toolchain(
        "haskell",
        &["*.cabal", "stack.yaml"],
        &["{cabal build,cabal test,hlint,ormolu,fourmolu}:*", "stack {build,test}"],
    ),
    toolchain("zig", &["build.zig"], &["zig {test,fmt}:*", "zig build{, test}"]),
    toolchain(
        "cmake",
        &["CMakeLists.txt", "meson.build"],
        &[
            "{cmake,ninja}{, all, test, tests, check}",
            "cmake {.,..}",
            "{ctest,clang-format,clang-tidy,cppcheck,meson test}:*",
            "meson {setup build,setup builddir,compile,compile -C build,compile -C builddir}",
        ],
    ),
    toolchain("bazel", &["MODULE.bazel", "WORKSPACE*"], &["{bazel,bazelisk} {build,test,query}:*", "buildifier:*"]),
    toolchain(
        "make",
        &["Makefile", "makefile", "GNUmakefile"],
        &["make{, help}", targets!("make"), other_targets!("make")],
    ),
    toolchain("just", &["[Jj]ustfile", ".justfile"], &[targets!("just"), other_targets!("just")]),
    toolchain(
        "task",
        &["Taskfile.y*ml"],
        &[targets!("task"), other_targets!("task"), "task {{test,lint,build}:**,--list}"],
    ),
    toolchain(
        "mise",
        &["mise.toml", ".mise.toml"],
        &[
            script_families!("mise run"),
            "mise run {verify,compile,coverage,bench,ci}:*",
            "mise {tasks,tasks ls,ls,--version}",
        ],
    ),
    toolchain("terraform", &["*.tf"], &["{terraform,tofu} {fmt,validate}:*", "tflint:*"]),
    toolchain(
        "lint",
        &[".pre-commit-config.yaml", "*.sh", "Dockerfile"],
        &[
            "{pre-commit run,prek run,shellcheck,shfmt,hadolint,actionlint,yamllint,markdownlint,markdownlint-cli2,cspell}:*",
        ],
    ),
];
