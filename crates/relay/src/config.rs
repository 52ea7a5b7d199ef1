//! Which servers to use, and how to log in.
//!
//! Credentials are files beside the signing key, never arguments or variables, which other processes can read.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::StateDir;
use async_nats::{ConnectOptions, ServerAddr};

use crate::Keyring;
use crate::error::{Error, Result, file};
use crate::keyring::read_text;

/// Two unanswered pings end a connection, so a link that drops packets is noticed in three times this.
const PING: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// All that a host needs in order to reach the others.
#[derive(Clone)]
pub struct Config {
    pub(crate) servers: Vec<ServerAddr>,
    /// The JetStream domain, where it is not that of the connected server.
    pub(crate) domain: Option<String>,
    pub(crate) state_dir: StateDir,
    pub(crate) keyring: Arc<Keyring>,
}

impl Config {
    /// `urls` is one server's URL, or several with commas between them. This checks all that needs no connection.
    pub fn new(urls: &str, state_dir: StateDir) -> Result<Self> {
        let keyring = Arc::new(Keyring::open(&state_dir)?);
        if urls.contains('@') {
            return Err(Error::Invalid(format!(
                "agents can read a command line, so --nats takes no credentials; put USER:PASSWORD in {0}/login, or \
                 the token in {0}/token",
                keyring.dir().display()
            )));
        }
        let server = |url: &str| {
            let server = url.trim().parse::<ServerAddr>().ok();
            let usable = server.filter(|server| !server.is_websocket() && !server.host().is_empty());
            usable
                .ok_or_else(|| Error::Invalid(format!("{url:?} is not a URL like nats://HOST:4222 or tls://HOST:4222")))
        };
        let domain_path = keyring.dir().join("domain");
        let domain = read_text(&domain_path)?.map(|text| text.trim().to_owned()).filter(|domain| !domain.is_empty());
        if domain.as_ref().is_some_and(|domain| domain.contains(|c: char| c.is_whitespace() || ".*>".contains(c))) {
            return Err(Error::Invalid(format!("{} must hold one JetStream domain name", domain_path.display())));
        }
        let config = Self { domain, servers: urls.split(',').map(server).collect::<Result<_>>()?, state_dir, keyring };
        config.keyring.trusted()?;
        config.options()?;
        Ok(config)
    }

    pub(crate) fn options(&self) -> Result<ConnectOptions> {
        let path = |name| self.keyring.dir().join(name);
        let existing = |name| Some(path(name)).filter(|path| path.exists());
        let secret = |name| Ok::<_, Error>(read_text(&path(name))?.map(|text| text.trim().to_owned()));
        let mut options =
            ConnectOptions::new().name("askup").ping_interval(PING).reconnect_delay_callback(|attempts| {
                Duration::from_millis(50 * attempts.saturating_sub(1) as u64).min(LONGEST_PAUSE)
            });
        let (login, token) = (secret("login")?, secret("token")?);
        // These two are sent as they are, so they leave this machine only over TLS.
        let mut needs_tls = (login.is_some() || token.is_some()) && !self.servers.iter().all(is_loopback);
        if (login.is_some() || token.is_some()) && !needs_tls {
            // A server on this machine can name others that are not.
            options = options.ignore_discovered_servers();
        }
        if let Some(login) = login {
            let malformed = || Error::Invalid(format!("{} must hold USER:PASSWORD", path("login").display()));
            let (user, password) = login.split_once(':').ok_or_else(malformed)?;
            options = options.user_and_password(user.into(), password.into());
        }
        if let Some(token) = token {
            options = options.token(token);
        }
        if let Some(seed) = secret("nkey")? {
            options = options.nkey(seed);
        }
        if let Some(credentials) = read_text(&path("creds"))? {
            options = options.credentials(&credentials).map_err(file("use", &path("creds")))?;
        }
        if let Some(authority) = existing("ca.pem") {
            (options, needs_tls) = (options.add_root_certificates(authority), true);
        }
        if let Some(certificate) = existing("cert.pem") {
            (options, needs_tls) = (options.add_client_certificate(certificate, path("cert-key.pem")), true);
        }
        // A server that is learnt from the cluster has no scheme of its own.
        Ok(options.require_tls(needs_tls || self.servers.iter().any(ServerAddr::tls_required)))
    }

    pub(crate) fn describe(&self) -> String {
        self.servers.iter().map(ServerAddr::as_url_str).collect::<Vec<_>>().join(",")
    }
}

fn is_loopback(server: &ServerAddr) -> bool {
    server.host() == "localhost" || server.host().parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
