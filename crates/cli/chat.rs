//! `askup telegram` and `askup notify`, and the same two beside a leader.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use askup_client::{Approver, StateDir};
use askup_inbox::chat::{self, Bridge, Card, Notifier, Piece, Service};
use askup_policy::settings::{self, AppSettings};
use askup_policy::{Places, Store};

use crate::output;
use crate::web::for_the_person;

const TEST_TEXT: &str = "This is a test. Requests that wait for you will arrive like this.";

#[derive(clap::Args)]
struct Common {
    /// A settings file to use as well as your own
    #[arg(long, value_name = "FILE")]
    settings: Vec<PathBuf>,
    /// Send one message to check the set-up, and exit; this needs no leader
    #[arg(long)]
    test: bool,
}

#[derive(clap::Args)]
#[command(after_help = r#"A leader does this by itself if it has these settings, and the token in its environment:
  {"telegram": {"tokenEnv": "ASKUP_BOT_TOKEN", "chatId": 1234567, "userIds": [1234567]}}

Examples:
  askup telegram --test
  askup telegram --settings bot.json    # for a leader that was started without them"#)]
pub struct Telegram {
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(after_help = r#"The command gets ASKUP_TITLE, ASKUP_BODY and ASKUP_WAITING in its environment.
A leader runs the `notify` setting by itself.

Examples:
  askup notify 'notify-send "$ASKUP_TITLE" "$ASKUP_BODY"'
  askup notify --test    # try the setting"#)]
pub struct Notify {
    /// A shell command; the default is the `notify` setting
    command: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Telegram {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = app_settings(&self.common.settings)?.telegram;
        let settings =
            settings.context("the settings have no `telegram`; `askup telegram --help` shows what to add")?;
        let bot = bot(&settings)?;
        crate::block_on(async {
            if self.common.test {
                let card = Card { pieces: vec![Piece::Plain(format!("askup: {TEST_TEXT}"))], buttons: Vec::new() };
                bot.post(&card).await.context("Telegram")?;
                output::say(format!("sent a message to chat {}", settings.chat_id));
            } else {
                let approver = for_the_person(Approver::connect().await?, "askup telegram").await?;
                bridge(&bot, &settings, approver).await?;
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

impl Notify {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let command = match self.command {
            Some(command) => command,
            None => app_settings(&self.common.settings)?.notify.context("name a command, or set `notify`")?,
        };
        let notifier = Notifier { command, report };
        crate::block_on(async {
            if self.common.test {
                notifier.send("askup", TEST_TEXT, 0, None).await.map_err(anyhow::Error::msg)?;
            } else {
                notifier.run(&for_the_person(Approver::connect().await?, "askup notify").await?).await?;
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// Starts what the settings ask for on a thread of its own, as clients of the leader in `state_dir`. A failure is
/// reported, and never stops the leader.
pub fn start_beside_leader(state_dir: &StateDir, settings_files: &[PathBuf]) -> anyhow::Result<()> {
    let AppSettings { notify, telegram, .. } = app_settings(settings_files)?;
    if notify.is_none() && telegram.is_none() {
        return Ok(());
    }
    let client = Approver::builder().state_dir(state_dir.clone());
    let both = async move || {
        let approver = client.connect_approver().await?;
        let notifying = async {
            let Some(command) = notify else { return Ok(()) };
            Ok(Notifier { command, report }.run(&approver).await?)
        };
        let chatting = async {
            let Some(settings) = telegram else { return Ok(()) };
            bridge(&bot(&settings)?, &settings, approver.clone()).await
        };
        tokio::join!(async { report_end("notify", notifying.await) }, async { report_end("Telegram", chatting.await) });
        Ok(())
    };
    std::thread::Builder::new().name("chat".into()).spawn(|| report_end("chat", crate::block_on(both())))?;
    Ok(())
}

fn report(line: &str) {
    output::say(line);
}

fn report_end(what: &str, ended: anyhow::Result<()>) {
    if let Err(error) = ended {
        output::say(format!("{what} is off: {error:#}"));
    }
}

fn app_settings(files: &[PathBuf]) -> anyhow::Result<AppSettings> {
    let files: Vec<_> = files.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    Ok(Store::new(Places::from_env()).app_settings(&files)?)
}

fn bot(settings: &settings::Telegram) -> anyhow::Result<chat::Telegram> {
    let name = &settings.token_env;
    anyhow::ensure!(!name.contains(':'), "telegram.tokenEnv takes the name of an environment variable, not the token");
    let token = std::env::var(name).ok().filter(|token| !token.is_empty());
    let token =
        token.with_context(|| format!("{name} is not set, and telegram.tokenEnv says it has the bot's token"))?;
    Ok(chat::Telegram::new(&token, settings.chat_id, settings.api_url.as_deref())?)
}

async fn bridge(bot: &chat::Telegram, settings: &settings::Telegram, approver: Approver) -> anyhow::Result<()> {
    let bridge = Bridge::new(bot, approver, settings.user_ids.iter().map(i64::to_string).collect(), report)?;
    output::say(match settings.user_ids.len() {
        0 => "requests go to Telegram, but nobody can answer there until telegram.userIds lists them".into(),
        _ => format!("requests go to Telegram chat {}", settings.chat_id),
    });
    Ok(bridge.run().await?)
}
