//! A running sandbox.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use askup_os::search_path::find_program;
use futures_util::StreamExt;
use futures_util::future::{join, join_all};
use futures_util::stream::FuturesUnordered;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions};
use tokio::net::{TcpListener, UnixListener};

use crate::environment::{PROXY_PORT, is_secret_variable, is_vendor_key};
use crate::helper::{
    ENTER_COMMAND, EnterOptions, InitMessage, InitPlan, LINKS_COMMAND, Listener, SHIM_COMMAND, VARIABLE_PREFIX,
};
use crate::layout::{Layout, Mount, SHIM_DIRECTORY_NAME, SOCKET_NAME};
use crate::proxy::{self, Gate, Proxy, SystemResolver};
use crate::refusal::{ErrorScanner, Inspector};
use crate::{
    Access, Caller, Destination, Error, Limiter, Refusal, Reply, Request, Result, SandboxHost, SandboxSpec, Storage,
    Variables, VendorSpec, bubblewrap, channel, links, paths, system,
};

/// All listening sockets are passed in one message.
const MAX_HOST_PORTS: usize = 50;
/// The most connections that are served at once on one listener. Others wait in its backlog.
const MAX_CONNECTIONS: usize = 256;
const MAX_EXPORT_BYTES: u64 = 64 << 20;
const MAX_REFUSALS: usize = 100;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
const EXIT_TIMEOUT: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };
const LOG_NAME: &str = "init.log";

/// Dropping it kills all of its processes and removes what it put on disk.
pub struct Sandbox {
    // The processes must be gone before the cgroup and the storage are removed.
    process: InitProcess,
    init_id: i32,
    spec: SandboxSpec,
    inspector: Inspector,
    listeners: Vec<(Listener, TcpListener)>,
    command_listener: UnixListener,
    limiter: Limiter,
    link_search: RefCell<links::LinkSearch>,
    vendor_endpoints: RefCell<HashSet<Destination>>,
    refusals: RefCell<Vec<Refusal>>,
    /// The refusals that no command's output has explained yet.
    unexplained: RefCell<Vec<Refusal>>,
    storage: Storage,
}

struct InitProcess {
    /// The init process exits when this is shut down.
    socket: UnixStream,
    bubblewrap: OwnedFd,
    bubblewrap_id: Pid,
}

impl InitProcess {
    fn open_channel(&self) -> io::Result<tokio::net::UnixStream> {
        tokio::net::UnixStream::from_std(self.socket.try_clone()?)
    }

    async fn wait_for_exit(&self) -> io::Result<()> {
        system::register_descriptor(self.bubblewrap.try_clone()?)?.readable().await.map(drop)
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        drop(self.socket.shutdown(Shutdown::Both));
        let _ = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&self.bubblewrap, PollFlags::IN)], Some(&EXIT_TIMEOUT))
        });
        // A caller that reaps all of its children may have done this already.
        let _ = rustix::process::waitid(
            WaitId::PidFd(self.bubblewrap.as_fd()),
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG,
        );
    }
}

/// A sandbox whose namespaces are being created, which can overlap with building its specification.
pub struct PendingSandbox {
    process: InitProcess,
    bubblewrap: PathBuf,
    command_listener: UnixListener,
    storage: Storage,
}

impl PendingSandbox {
    pub fn spawn(helper_program: &Path, storage: Storage) -> Result<Self> {
        let bubblewrap = bubblewrap::find_bubblewrap()?;
        // The directory's own path may be too long for a socket address.
        let directory = File::open(storage.path())?;
        let command_listener =
            UnixListener::bind(format!("{}/{SOCKET_NAME}", system::format_descriptor_path(&directory)))?;
        let (socket, init_socket) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let log_path = storage.path().join(LOG_NAME);
        let mut command = bubblewrap::build_command(&bubblewrap, helper_program);
        let child =
            command.stdin(OwnedFd::from(init_socket)).stdout(Stdio::null()).stderr(File::create(&log_path)?).spawn();
        drop(command);
        let child =
            child.map_err(|error| Error::Unavailable(format!("cannot run {}: {error}", bubblewrap.display())))?;
        let bubblewrap_id = Pid::from_child(&child);
        let child = rustix::process::pidfd_open(bubblewrap_id, PidfdFlags::empty()).map_err(io::Error::from)?;
        let process = InitProcess { socket, bubblewrap: child, bubblewrap_id };
        Ok(Self { process, bubblewrap, command_listener, storage })
    }
}

impl Sandbox {
    pub async fn start(pending: PendingSandbox, spec: SandboxSpec) -> Result<Self> {
        let PendingSandbox { storage, process, bubblewrap, command_listener } = pending;
        let (layout, limiter) = (Layout::build(&spec, &storage, &bubblewrap)?, Limiter::new(spec.limits));
        storage.record_placeholders(&layout.reserved)?;
        let pinned_links = layout.pinned_links.iter().map(|link| (link.into(), Mount::Protected));
        let plan = InitPlan {
            user_id: rustix::process::geteuid().as_raw(),
            group_id: rustix::process::getegid().as_raw(),
            outer_mounts: layout.outer.list_mounts().into_iter().chain(pinned_links).collect(),
            link_following: layout.link_following.iter().map(|(path, follows)| (path.into(), *follows)).collect(),
            inner_mounts: layout.inner.list_mounts(),
            reserved: layout.reserved.clone(),
            listeners: list_listeners(&spec)?,
            limits: limiter.rlimits,
        };
        let mut init_channel = process.open_channel()?;
        let exchange = async {
            channel::send_async(&mut init_channel, &plan).await?;
            channel::receive_async(&mut init_channel).await
        };
        let Ok((InitMessage::Ready(listeners), mut descriptors)) = exchange.await else {
            drop(process);
            return Err(bubblewrap::diagnose_failure(&bubblewrap, &read_log(&storage.path().join(LOG_NAME))));
        };
        let (init, root) =
            descriptors.pop().zip(descriptors.pop()).ok_or(io::Error::from(io::ErrorKind::InvalidData))?;
        let register_listener = |(listener, descriptor): (Listener, OwnedFd)| {
            let socket = std::net::TcpListener::from(descriptor);
            socket.set_nonblocking(true)?;
            Ok((listener, TcpListener::from_std(socket)?))
        };
        Ok(Self {
            init_id: read_process_id(&init)?,
            listeners: listeners.into_iter().zip(descriptors).map(register_listener).collect::<io::Result<_>>()?,
            inspector: Inspector { layout, root, limits: spec.limits, host_ports: spec.host_ports.clone() },
            vendor_endpoints: RefCell::new(spec.vendor.endpoints.iter().cloned().collect()),
            link_search: RefCell::default(),
            refusals: RefCell::default(),
            unexplained: RefCell::default(),
            process,
            spec,
            command_listener,
            limiter,
            storage,
        })
    }

    pub fn spec(&self) -> &SandboxSpec {
        &self.spec
    }

    /// Returns a command that runs `command` inside, without secret variables. The caller sets its standard streams.
    pub fn wrap_command(&self, command: &Command) -> io::Result<Command> {
        self.build_command(command, EnterOptions::default())
    }

    /// Like [`Self::wrap_command`], but `command` keeps the caller's controlling terminal.
    pub fn wrap_interactive(&self, command: &Command) -> io::Result<Command> {
        self.build_command(command, EnterOptions { is_interactive: true, ..EnterOptions::default() })
    }

    /// Like [`Self::wrap_command`], with the access of [`SandboxSpec::vendor`]. The programs that `command` starts do not
    /// have that access, unless they share its standard output, which must be a pipe of its own.
    pub fn wrap_vendor(&self, command: &Command) -> io::Result<Command> {
        let VendorSpec { subprograms, variable_prefixes, .. } = self.spec.vendor.clone();
        let (trusted, untrusted) = self.partition_search_path(&Variables::from_command(command));
        let mut resolved = Command::new(self.find_vendor(command.get_program().as_ref(), &trusted, &untrusted)?);
        resolved.args(command.get_args()).current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => resolved.env(name, value),
                None => resolved.env_remove(name),
            };
        }
        self.mount_new_links()?;
        let untrusted = untrusted.iter().chain(&self.spec.writable).filter(|path| path.is_absolute());
        let untrusted_directories = untrusted.map(OsString::from).collect();
        let defaults = EnterOptions { is_vendor: true, ..EnterOptions::default() };
        self.build_command(
            &resolved,
            EnterOptions { subprograms, variable_prefixes, untrusted_directories, ..defaults },
        )
    }

    /// Looks `program` up in the `trusted` directories, unless it is a path. Fails with `NotFound` if it is not installed.
    fn find_vendor(&self, program: &Path, trusted: &[PathBuf], untrusted: &[PathBuf]) -> io::Result<PathBuf> {
        if program.components().count() > 1 {
            return Ok(program.into());
        }
        let find_in = |directories: &[PathBuf]| find_program(&std::env::join_paths(directories).ok()?, program);
        match find_in(trusted).or_else(|| find_in(untrusted)) {
            Some(path) if self.is_trusted_path(&path) => Ok(path),
            Some(path) => Err(io::Error::other(format!(
                "{} is in a working directory, where an agent could replace it and get its keys; install it elsewhere",
                path.display()
            ))),
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Splits the `PATH` in `variables` into the directories that no command can write or create, and the others.
    pub fn partition_search_path(&self, variables: &Variables) -> (Vec<PathBuf>, Vec<PathBuf>) {
        std::env::split_paths(variables.get("PATH").unwrap_or_default()).partition(|path| self.is_trusted_path(path))
    }

    fn is_trusted_path(&self, path: &Path) -> bool {
        let is_outside = |path: &Path| !self.spec.writable.iter().any(|directory| path.starts_with(directory));
        path.is_absolute() && is_outside(path) && path.canonicalize().is_ok_and(|real| is_outside(&real))
    }

    /// Lets the vendor's program follow the harmless symbolic links that are in `path` now.
    pub fn admit_links(&self, path: &Path) -> io::Result<()> {
        self.mount_links(self.inspector.trace_path(path).1)
    }

    /// Does the same for all links that commands have made, unless the project is large. A vendor may open a path before
    /// it asks, or with no call.
    pub fn refresh_links(&self) -> io::Result<()> {
        if self.link_search.borrow().is_repeatable() { self.mount_new_links() } else { Ok(()) }
    }

    fn mount_new_links(&self) -> io::Result<()> {
        self.mount_links(self.link_search.borrow_mut().find_new_links(&self.inspector.layout))
    }

    fn mount_links(&self, links: Vec<PathBuf>) -> io::Result<()> {
        let mounts = links::plan_link_mounts(&self.inspector, &self.storage, links)?;
        if mounts.is_empty() {
            return Ok(());
        }
        let mut command = Command::new(&self.spec.helper_program);
        let mut helper = command.arg(LINKS_COMMAND).env_clear().stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let input = channel::encode_body(&(self.init_id, mounts))?;
        let write_result = helper.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(&input));
        let output = helper.wait_with_output()?;
        let cause = String::from_utf8_lossy(&output.stderr);
        write_result.and(output.status.success().ok_or_else(|| io::Error::other(cause.trim())))
    }

    fn build_command(&self, command: &Command, mut options: EnterOptions) -> io::Result<Command> {
        let mut variables = Variables::from_command(command);
        variables.0.retain(|name, value| {
            if is_vendor_key(&self.spec.vendor.variable_prefixes, name, value) {
                return options.is_vendor;
            }
            self.spec.kept_variables.iter().any(|kept| name == kept.as_str()) || !is_secret_variable(name, value)
        });
        variables.adapt_to_sandbox();
        if let Some(store) = &self.inspector.layout.pnpm_store {
            variables.set("pnpm_config_store_dir", store);
        }
        if options.is_vendor {
            // Node.js keeps this cache in `/tmp`, where a command could replace the vendor's code.
            variables.set("NODE_DISABLE_COMPILE_CACHE", "1");
            self.spec.vendor.variables.iter().for_each(|(name, value)| variables.set(name, value));
        }
        options.directory = std::path::absolute(command.get_current_dir().unwrap_or(".".as_ref()))?.into();
        (options.init_id, options.cgroup) = (self.init_id, self.limiter.cgroup.clone());
        build_helper_command(&self.spec.helper_program, ENTER_COMMAND, &options, command, &variables)
    }

    /// Returns the id of the bubblewrap process, whose only child is the sandbox's init process.
    pub fn get_process_id(&self) -> Pid {
        self.process.bubblewrap_id
    }

    /// Lets the vendor's program, but not its commands, reach `destination` without authorization.
    pub fn add_vendor_endpoint(&self, destination: Destination) {
        self.vendor_endpoints.borrow_mut().insert(destination);
    }

    /// From now on, running the program `name` inside sends a [`Request::RunCommand`] first.
    pub fn add_shim(&self, name: &str) -> io::Result<()> {
        let name = Path::new(name).file_name().ok_or(io::ErrorKind::InvalidInput)?;
        let path = self.storage.path().join(SHIM_DIRECTORY_NAME).join(name);
        match File::options().write(true).create_new(true).mode(0o755).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            file => file?.write_all(format!("#!{} {SHIM_COMMAND}\n", paths::HELPER).as_bytes()),
        }
    }

    /// Returns whether `real_path` is the same file inside the sandbox and on the host.
    fn is_host_path(&self, real_path: &Path) -> bool {
        self.inspector.layout.outer.is_host_path(real_path)
    }

    /// Opens the directory `real_path` if it is the same inside and on the host, and has no symbolic link. Also returns a
    /// path that leads to it while it is open, whatever a command renames.
    pub fn open_host_directory(&self, real_path: &Path) -> Option<(OwnedFd, PathBuf)> {
        let is_normal = real_path.is_absolute() && !real_path.iter().any(|name| name == "..");
        let (flags, resolve) = (OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        let directory = rustix::fs::openat2(rustix::fs::CWD, real_path, flags, Mode::empty(), resolve).ok()?;
        let path = system::format_descriptor_path(&directory).into();
        (is_normal && self.is_host_path(real_path)).then_some((directory, path))
    }

    /// Returns a copy on the host of the regular file `path`, if that is in the sandbox's own `/tmp`.
    pub fn export_temporary_file(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let (Ok(relative), Some(name)) = (path.strip_prefix("/tmp"), path.file_name()) else { return Ok(None) };
        // A link would be resolved on the host, and a FIFO would block.
        let (flags, resolve) = (OFlags::NONBLOCK | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        let source =
            rustix::fs::openat2(File::open(self.storage.path().join("tmp"))?, relative, flags, Mode::empty(), resolve);
        let is_small_file =
            |file: &File| file.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_EXPORT_BYTES);
        let Some(source) = source.ok().map(File::from).filter(|file| is_small_file(file) && !self.is_host_path(path))
        else {
            return Ok(None);
        };
        let copy = tempfile::Builder::new().prefix("export-").tempdir_in(self.storage.path())?.keep().join(name);
        io::copy(&mut io::Read::take(source, MAX_EXPORT_BYTES), &mut File::create_new(&copy)?)?;
        Ok(Some(copy))
    }

    /// Returns why a vendor's file tool must not access `path`. A tool gets no more access than a command.
    pub fn check_tool_path(&self, path: &Path, access: Access) -> Option<Refusal> {
        let create_refusal = || Refusal::HiddenPath(path.display().to_string());
        match self.inspector.resolve_path(path) {
            Some(real) if links::is_process_specific(&real) => Some(create_refusal()),
            Some(real) if self.inspector.layout.is_tool_path(&real) => None,
            Some(real) => self.inspector.check_path(&real, access),
            None => Some(create_refusal()),
        }
    }

    /// Records the refusals that explain the errors in `output`, which a command wrote in `directory`.
    pub fn scan_output(&self, host: &impl SandboxHost, output: &[u8], directory: &Path) {
        let mut scanner = ErrorScanner::default();
        scanner.scan_bytes(output);
        self.inspector
            .find_refusals(&scanner.finish(), directory)
            .into_iter()
            .for_each(|refusal| self.record_refusal(host, refusal));
    }

    /// Tells `host` about `refusal`, unless it is a repetition.
    pub fn record_refusal(&self, host: &impl SandboxHost, refusal: Refusal) {
        if push_distinct(&mut self.refusals.borrow_mut(), &refusal) {
            host.record_refusal(&refusal);
        }
    }

    /// Serves the proxy, the forwarded ports and the command server. Returns the cause when the sandbox has ended.
    pub async fn serve(&self, host: &impl SandboxHost) -> String {
        let record_refusal = |refusal: Refusal| {
            push_distinct(&mut self.unexplained.borrow_mut(), &refusal);
            self.record_refusal(host, refusal);
        };
        let proxy = &Proxy {
            gate: Gate::new(host, SystemResolver),
            host_proxies: proxy::read_host_proxies(&self.spec.variables),
            vendor_endpoints: &self.vendor_endpoints,
            ignored_vendor_hosts: &self.spec.vendor.ignored_hosts,
            record_refusal: &record_refusal,
        };
        let network = join_all(self.listeners.iter().map(|(listener, socket)| {
            serve_connections(
                || socket.accept(),
                move |(client, _)| async move {
                    match listener.address.port() {
                        PROXY_PORT => proxy.serve_connection(client, listener.is_for_vendor).await,
                        port => proxy::forward_to_host(client, port).await,
                    }
                },
            )
        }));
        let commands =
            serve_connections(|| self.command_listener.accept(), |(socket, _)| self.serve_request(host, socket));
        let init_messages = async {
            let mut init_channel = self.process.open_channel()?;
            while let Ok((InitMessage::Refused(refusal), _)) = channel::receive_async(&mut init_channel).await {
                record_refusal(refusal);
            }
            self.process.wait_for_exit().await
        };
        tokio::select! {
            _ = join(network, commands) => {}
            _ = init_messages => {}
        }
        read_log(&self.storage.path().join(LOG_NAME))
    }

    async fn serve_request(&self, host: &impl SandboxHost, mut socket: tokio::net::UnixStream) {
        let Ok((request, streams)) = channel::receive_async(&mut socket).await else { return };
        let mut caller = Caller { socket, streams };
        let Request::Explain { error_lines, directory } = request else {
            return host.handle_request(request, caller).await;
        };
        let mut refusals = self.unexplained.take();
        for refusal in self.inspector.find_refusals(&error_lines, &directory) {
            push_distinct(&mut refusals, &refusal);
            self.record_refusal(host, refusal);
        }
        let text = refusals.iter().map(|refusal| format!("askup: {refusal}.\n")).collect();
        drop(caller.send_reply(&Reply::Explanation(text)).await);
    }
}

/// Returns whether `refusal` was added.
fn push_distinct(refusals: &mut Vec<Refusal>, refusal: &Refusal) -> bool {
    let is_added = refusals.len() < MAX_REFUSALS && !refusals.contains(refusal);
    refusals.extend(is_added.then(|| refusal.clone()));
    is_added
}

async fn serve_connections<T, A, F>(accept: impl Fn() -> A, serve: impl Fn(T) -> F)
where
    A: Future<Output = io::Result<T>>,
    F: Future<Output = ()>,
{
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok(connection) => connections.push(serve(connection)),
                // The process is out of descriptors until a connection ends.
                Err(_) if !connections.is_empty() => drop(connections.next().await),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            },
            Some(()) = connections.next() => {}
        }
    }
}

fn list_listeners(spec: &SandboxSpec) -> Result<Vec<Listener>> {
    if spec.host_ports.len() > MAX_HOST_PORTS || spec.host_ports.iter().any(|port| [0, PROXY_PORT].contains(port)) {
        let message =
            format!("`host_ports` takes at most {MAX_HOST_PORTS} ports, and neither 0 nor the proxy's {PROXY_PORT}");
        return Err(Error::Unavailable(message));
    }
    let shared_ports = spec.host_ports.iter().chain(&[PROXY_PORT]).flat_map(|port| [(*port, true), (*port, false)]);
    let endpoints = spec.vendor.endpoints.iter().filter(|endpoint| endpoint.is_localhost());
    let ports: BTreeSet<(u16, bool)> = shared_ports.chain(endpoints.map(|endpoint| (endpoint.port, true))).collect();
    let addresses: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let create_listeners =
        |(port, is_for_vendor)| addresses.map(|address| Listener { address: (address, port).into(), is_for_vendor });
    Ok(ports.into_iter().flat_map(create_listeners).collect())
}

fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default())
        .replace("askup: ", "")
        .replace(paths::HOST_ROOT, "")
        .trim()
        .replace('\n', "; ")
}

/// Returns the id, in this process's PID namespace, of the process that `pidfd` refers to.
fn read_process_id(pidfd: &OwnedFd) -> io::Result<i32> {
    let information = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
    let id = information.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the sandbox's init process has no id"))
}

/// Returns the command that runs `command` with exactly `variables`, through the helper `helper_command`.
pub(crate) fn build_helper_command(
    helper_program: &Path,
    helper_command: &str,
    options: &EnterOptions,
    command: &Command,
    variables: &Variables,
) -> io::Result<Command> {
    let mut helper = Command::new(helper_program);
    helper.arg(helper_command).arg(options.encode()?).arg(command.get_program()).args(command.get_args());
    // `Command::get_envs` does not report `env_clear`, and callers copy the command through it.
    for (name, _) in std::env::vars_os() {
        helper.env_remove(name);
    }
    let add_prefix = |name: &OsString| [OsStr::new(VARIABLE_PREFIX), name].join(OsStr::new(""));
    helper.current_dir(PathBuf::from("/")).envs(variables.iter().map(|(name, value)| (add_prefix(name), value)));
    Ok(helper)
}
