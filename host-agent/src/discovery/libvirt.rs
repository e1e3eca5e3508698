//! What libvirt's status file says about a running domain.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use roxmltree::{Document, Node};
use vpapi_snapshot::Identity;

/// A domain of libvirt's system instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Domain {
    /// Its name.
    pub name: String,
    /// Its UUID.
    pub uuid: String,
    /// The name and id of its OpenStack project.
    pub project: Option<(String, String)>,
    /// The address of its vsock device, even one that was plugged in later.
    pub cid: Option<u32>,
    /// The target names of its disks, such as `vda`.
    pub disks: Vec<String>,
}

impl Domain {
    /// The domain called `name`, if libvirt says that process `pid` runs it.
    pub fn find(root: &Path, name: &str, pid: i32) -> Option<Self> {
        let file = Self::status_file(root, name).ok()?;
        Self::parse(&fs::read_to_string(file).ok()?, pid)
    }

    /// Where libvirt would keep the status of a domain called `name`.
    pub fn status_file(root: &Path, name: &str) -> io::Result<PathBuf> {
        if name.contains('/') {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(root.join(format!("run/libvirt/qemu/{name}.xml")))
    }

    fn parse(xml: &str, pid: i32) -> Option<Self> {
        let document = Document::parse(xml).ok()?;
        let status = document.root_element();
        if status.attribute("pid")?.parse() != Ok(pid) {
            return None;
        }
        let domain = descend(status, &["domain"])?;
        let project = descend(domain, &["metadata", "instance", "owner", "project"]);
        let cid = descend(domain, &["devices", "vsock", "cid"]);
        let disks = descend(domain, &["devices"])?.children();
        let disks =
            disks.filter(|disk| disk.has_tag_name("disk") && descend(*disk, &["source"]).is_some());
        Some(Self {
            name: descend(domain, &["name"])?.text()?.to_owned(),
            uuid: descend(domain, &["uuid"])?.text()?.to_owned(),
            project: project.and_then(|p| Some((p.text()?.into(), p.attribute("uuid")?.into()))),
            cid: cid.and_then(|cid| cid.attribute("address")?.parse().ok()),
            disks: disks
                .filter_map(|disk| Some(descend(disk, &["target"])?.attribute("dev")?.to_owned()))
                .collect(),
        })
    }

    /// What the domain is called.
    pub fn identity(&self) -> Identity {
        let (project, project_id) = self.project.clone().unzip();
        let manager = if project.is_some() {
            "openstack"
        } else {
            "libvirt"
        };
        Identity {
            name: self.name.clone(),
            vmm: "qemu".into(),
            manager: Some(manager.into()),
            uuid: Some(self.uuid.clone()),
            project,
            project_id,
        }
    }
}

/// Follows element names, in whatever namespace.
fn descend<'a, 'x>(from: Node<'a, 'x>, path: &[&str]) -> Option<Node<'a, 'x>> {
    path.iter().try_fold(from, |node, name| {
        node.children()
            .find(|child| child.tag_name().name() == *name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "<domstatus state='running' pid='41'><domain type='kvm' id='1'>
        <name>a&amp;b</name><uuid>1-2</uuid>
        <metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'>
          <nova:name>web</nova:name>
          <nova:owner><nova:project uuid='9f'>physics</nova:project></nova:owner>
        </nova:instance></metadata>
        <devices><disk><source file='/a'/><target dev='vda'/></disk><disk><target dev='sr0'/></disk>
          <vsock model='virtio'><cid auto='yes' address='5'/></vsock></devices>
        </domain></domstatus>";

    #[test]
    fn an_openstack_instance_has_its_project() {
        let expected = Domain {
            name: "a&b".into(),
            uuid: "1-2".into(),
            project: Some(("physics".into(), "9f".into())),
            cid: Some(5),
            disks: vec!["vda".into()],
        };
        assert_eq!(Domain::parse(STATUS, 41), Some(expected));
    }

    #[test]
    fn another_process_cannot_borrow_a_domains_name() {
        assert_eq!(Domain::parse(STATUS, 42), None);
    }
}
