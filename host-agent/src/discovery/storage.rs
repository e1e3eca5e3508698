//! What lies behind a VM's disks, which decides whose account of them can be believed.

use std::collections::BTreeSet;

use super::{Command, Descriptors, Domain, Vmm};

/// The back ends of all of a VM's disks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    /// Some disk is, or may be, a file and no block device.
    pub files: bool,
    /// Some disk is, or may be, served without `read` and `write` calls.
    pub asynchronous: bool,
    /// Disks that the host's kernel does not account for, each with its protocol.
    pub remote: BTreeSet<(String, String)>,
}

impl Storage {
    /// Joins what each witness knows. The command line misses what was plugged in or out later.
    pub fn of(vmm: &Vmm, command: &Command, domain: Option<&Domain>, held: &Descriptors) -> Self {
        let mut storage = command.storage.clone();
        storage.files |= *vmm != Vmm::Qemu;
        if *vmm == Vmm::Firecracker {
            storage.asynchronous = held.io_uring;
            if held.shares_memory {
                storage.add_remote("vhost-user", "vhost-user-blk");
            }
        }
        if let Some(domain) = domain {
            if !domain.has_own_arguments {
                storage.remote.clear();
            }
            storage.remote.extend(domain.storage.remote.iter().cloned());
            let known = held.block_devices.len() + storage.remote.len();
            storage.files |= domain.storage.files || domain.disks.len() > known;
            storage.asynchronous |= domain.storage.asynchronous;
        }
        storage
    }

    /// The remote disks that the VMM does not account for either.
    pub fn past_the_vmm(&self) -> impl Iterator<Item = &(String, String)> {
        let remote = self.remote.iter();
        remote.filter(|(_, protocol)| protocol.starts_with("vhost") || protocol == "scsi-generic")
    }

    pub(super) fn add_remote(&mut self, name: &str, protocol: &str) {
        self.remote.insert((name.to_owned(), protocol.to_owned()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names<'a>(disks: impl IntoIterator<Item = &'a (String, String)>) -> Vec<&'a str> {
        disks.into_iter().map(|(name, _)| name.as_str()).collect()
    }

    #[test]
    fn libvirt_knows_what_was_plugged_in_and_out() {
        let (mut command, mut domain) = (Command::default(), Domain::default());
        command.storage.add_remote("old", "rbd");
        domain.storage.add_remote("vdb", "nbd");
        domain.disks = vec!["vda".into(), "vdb".into()];
        let mut held = Descriptors::default();
        assert!(Storage::of(&Vmm::Qemu, &command, Some(&domain), &held).files);
        held.block_devices.insert("dm-1".into());
        let storage = Storage::of(&Vmm::Qemu, &command, Some(&domain), &held);
        assert_eq!(
            (names(&storage.remote), storage.files),
            (vec!["vdb"], false)
        );
        domain.has_own_arguments = true;
        let storage = Storage::of(&Vmm::Qemu, &command, Some(&domain), &held);
        assert_eq!(names(&storage.remote), ["old", "vdb"]);
    }

    #[test]
    fn firecrackers_descriptors_show_its_back_ends() {
        let held = Descriptors {
            shares_memory: true,
            io_uring: true,
            ..Descriptors::default()
        };
        let storage = Storage::of(&Vmm::Firecracker, &Command::default(), None, &held);
        assert!(storage.files && storage.asynchronous);
        assert_eq!(names(storage.past_the_vmm()), ["vhost-user"]);
    }

    #[test]
    fn qemu_accounts_for_what_passes_through_its_block_layer() {
        let mut storage = Storage::default();
        for protocol in [
            "rbd",
            "scsi-block",
            "scsi-generic",
            "vhost-scsi",
            "virtio-blk-vhost-vdpa",
        ] {
            storage.add_remote(protocol, protocol);
        }
        assert_eq!(
            names(storage.past_the_vmm()),
            ["scsi-generic", "vhost-scsi"]
        );
    }
}
