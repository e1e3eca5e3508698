//! Gives up rights: those that the unit would not grant, or those that the broker must not have.
//!
//! Capabilities belong to a thread, so call these before starting another.

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use nix::unistd::{self, Gid, Uid, User};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// The unit's user.
const SERVICE: &str = "vpapi";
/// Stands in for that user until the package has made it.
const NOBODY: u32 = 65534;
/// The unit's capabilities.
const OF_SERVICE: CapabilitySet = CapabilitySet::PERFMON
    .union(CapabilitySet::BPF)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::DAC_READ_SEARCH);
/// An agent that root starts has no raised limit on locked memory, so its rings need `IPC_LOCK`.
const OF_BROKER: CapabilitySet = CapabilitySet::PERFMON.union(CapabilitySet::IPC_LOCK);

/// If this process is root, it becomes the `chosen` user or the service's, with the unit's
/// capabilities. Returns who it is now.
pub fn become_service(chosen: Option<&str>) -> Result<String> {
    if !Uid::effective().is_root() {
        ensure!(chosen.is_none(), "only root can check as another user");
        return Ok("this process".into());
    }
    let name = chosen.unwrap_or(SERVICE);
    if name == "root" {
        return Ok(name.into());
    }
    let user = User::from_name(name).ok().flatten();
    ensure!(
        user.is_some() || chosen.is_none(),
        "no user is called {name:?}"
    );
    match become_user(user).and_then(|()| keep_only(OF_SERVICE)) {
        Ok(()) => Ok(format!("the service, as user {name},")),
        // As in a user namespace that has only root.
        Err(error) if chosen.is_none() => Ok(format!("root, who cannot become {name} ({error}),")),
        Err(error) => Err(error).with_context(|| format!("cannot become {name}")),
    }
}

/// Keeps only what it takes to count, and for good.
pub fn become_broker() -> Result<()> {
    // Even with no capability, root owns the host's files.
    if Uid::effective().is_root()
        && let Err(error) = become_user(User::from_name(SERVICE).ok().flatten())
    {
        tracing::warn!("the broker stays user 0, without its capabilities: {error}");
    }
    rustix::thread::set_no_new_privs(true)?;
    keep_only(OF_BROKER)
}

/// `None` is nobody. The capabilities stay permitted.
fn become_user(user: Option<User>) -> Result<()> {
    let (user, group, groups) = match user {
        Some(user) => {
            let groups = unistd::getgrouplist(&CString::new(user.name)?, user.gid)?;
            (user.uid, user.gid, groups)
        }
        None => (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY), Vec::new()),
    };
    rustix::thread::set_keep_capabilities(true)?;
    unistd::setgroups(&groups)?;
    unistd::setresgid(group, group, group)?;
    Ok(unistd::setresuid(user, user, user)?)
}

fn keep_only(wanted: CapabilitySet) -> Result<()> {
    let held = capabilities(None)?.permitted & wanted;
    let sets = CapabilitySets {
        effective: held,
        permitted: held,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets).context("cannot give up capabilities")
}
