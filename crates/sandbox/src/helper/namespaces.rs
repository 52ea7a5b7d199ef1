//! The nested namespaces that separate a vendor's program from its commands.
//!
//! The vendor's user namespace is a child of the init process's, and the commands' is a child of the vendor's. So a
//! process can move inwards without privilege, and can neither move outwards nor inspect a process further out.

use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::path::Path;

use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::{InitPlan, exit_with_result, links, mounts};
use crate::error::IoContext;
use crate::{ResourceLimits, channel, system};

/// An abstract socket of the outer network namespace, on which the init process hands out the inner namespaces.
const SOCKET_NAME: &str = "askup-namespaces";

/// A listening socket that is created inside the sandbox and served by the runner.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    /// It is in the vendor's network namespace, not in the commands'.
    pub is_for_vendor: bool,
}

pub struct Namespaces {
    vendor_user: OwnedFd,
    vendor_mount: OwnedFd,
    command_user: OwnedFd,
    command_mount: OwnedFd,
    command_network: OwnedFd,
    /// The rlimits of commands.
    limits: ResourceLimits,
}

impl Namespaces {
    /// Creates the namespaces in a child process. Also returns the listeners that it bound in them.
    pub fn create(plan: &InitPlan, namespace_limits: File) -> io::Result<(Self, Vec<Listener>, Vec<OwnedFd>)> {
        let (parent_socket, child_socket) = UnixStream::pair()?;
        if system::fork_process()?.is_none() {
            exit_with_result(build_in_child(plan, &child_socket, &namespace_limits).map(|()| 0));
        }
        drop(child_socket);
        let namespaces = Self::receive(&parent_socket).context("create the namespaces for commands")?;
        let (listeners, descriptors) = channel::receive(&parent_socket)?;
        Ok((namespaces, listeners, descriptors))
    }

    pub fn listen() -> io::Result<UnixListener> {
        UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(SOCKET_NAME)?)
    }

    /// Gets the namespaces from the init process.
    pub fn fetch() -> io::Result<Self> {
        let socket = UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(SOCKET_NAME)?);
        socket.and_then(|socket| Self::receive(&socket)).context("reach the sandbox's init process")
    }

    pub fn send(&self, socket: &UnixStream) -> io::Result<()> {
        let descriptors =
            [&self.vendor_user, &self.vendor_mount, &self.command_user, &self.command_mount, &self.command_network];
        channel::send(socket, &self.limits, &descriptors.map(AsFd::as_fd))
    }

    fn receive(socket: &UnixStream) -> io::Result<Self> {
        let (limits, descriptors) = channel::receive(socket)?;
        let [vendor_user, vendor_mount, command_user, command_mount, command_network] =
            descriptors.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(Self { vendor_user, vendor_mount, command_user, command_mount, command_network, limits })
    }

    pub fn enter_vendor_mounts(&self) -> io::Result<()> {
        thread::move_into_link_name_space(self.vendor_mount.as_fd(), None).context("enter the vendor's mount namespace")
    }

    pub fn enter_as_vendor(self, directory: &Path) -> io::Result<()> {
        self.enter_vendor_mounts()?;
        thread::move_into_link_name_space(self.vendor_user.as_fd(), Some(LinkNameSpaceType::User))?;
        drop_privileges(directory)
    }

    pub fn enter_as_command(self, directory: &Path) -> io::Result<()> {
        for namespace in [&self.command_user, &self.command_mount, &self.command_network] {
            thread::move_into_link_name_space(namespace.as_fd(), None).context("enter the namespaces for commands")?;
        }
        self.limits.apply_rlimits()?;
        drop_privileges(directory)
    }
}

fn drop_privileges(directory: &Path) -> io::Result<()> {
    // With this flag, not even root regains capabilities when it executes a program.
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    std::env::set_current_dir(directory).path_context("enter the sandbox's directory", directory)
}

fn build_in_child(plan: &InitPlan, parent_socket: &UnixStream, namespace_limits: &File) -> io::Result<()> {
    let open_namespace = |name: &str| File::open(format!("/proc/self/ns/{name}")).map(OwnedFd::from);
    let mut listeners = bind_listeners(plan, true)?;
    create_user_namespace(plan, UnshareFlags::NEWNS)?;
    let (vendor_user, vendor_mount) = (open_namespace("user")?, open_namespace("mnt")?);
    for (mount_point, follows_links) in &plan.link_following {
        links::set_link_following(mount_point.as_ref(), *follows_links)?;
    }
    create_user_namespace(plan, UnshareFlags::NEWNS | UnshareFlags::NEWNET)?;
    links::set_link_following("/".as_ref(), true)?;
    mounts::mount_all(&plan.inner_mounts, "/".as_ref())?;
    // The kernel refuses to rename or remove a mount point only if it is one in the caller's own mount namespace.
    fs::write(format!("{}/max_mnt_namespaces", system::format_descriptor_path(namespace_limits)), "0")
        .context("forbid further mount namespaces")?;
    system::enable_loopback().context("enable the loopback interface")?;
    listeners.extend(bind_listeners(plan, false)?);
    let (command_user, command_mount, command_network) =
        (open_namespace("user")?, open_namespace("mnt")?, open_namespace("net")?);
    Namespaces { vendor_user, vendor_mount, command_user, command_mount, command_network, limits: plan.limits }
        .send(parent_socket)?;
    let (addresses, sockets): (Vec<Listener>, Vec<_>) =
        listeners.iter().map(|(listener, socket)| (*listener, socket.as_fd())).unzip();
    channel::send(parent_socket, &addresses, &sockets)
}

/// Moves into a new user namespace in which this process has the person's user and group ids.
fn create_user_namespace(plan: &InitPlan, other_namespaces: UnshareFlags) -> io::Result<()> {
    let (user_id, group_id) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    system::unshare_namespaces(UnshareFlags::NEWUSER | other_namespaces).context("create a nested user namespace")?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{} {user_id} 1", plan.user_id)).context("write the uid map")?;
    fs::write("/proc/self/gid_map", format!("{} {group_id} 1", plan.group_id)).context("write the gid map")
}

fn bind_listeners(plan: &InitPlan, is_for_vendor: bool) -> io::Result<Vec<(Listener, TcpListener)>> {
    let mut bound = Vec::new();
    for listener in plan.listeners.iter().filter(|listener| listener.is_for_vendor == is_for_vendor) {
        match TcpListener::bind(listener.address) {
            // IPv6 may be disabled.
            Err(_) if listener.address.is_ipv6() => {}
            socket => bound.push((*listener, socket.context(&format!("listen on {}", listener.address))?)),
        }
    }
    Ok(bound)
}
