//! QEMU's command line, as people, libvirt and Proxmox write it.

use std::mem;

use serde_json::Value;

use super::Command;

/// The value of one option: `a,key=b` with `,,` for a comma, or a JSON object.
#[derive(Debug, Default)]
pub(super) struct Options(Vec<(String, String)>);

impl Options {
    /// A first item without a key has the key `implied`.
    pub(super) fn parse(text: &str, implied: &str) -> Self {
        let mut options = Self::default();
        if text.starts_with('{') {
            options.flatten("", serde_json::from_str(text).unwrap_or_default());
            return options;
        }
        let mut items = Vec::new();
        let mut item = String::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            if c == ',' && chars.next_if_eq(&',').is_none() {
                items.push(mem::take(&mut item));
            } else {
                item.push(c);
            }
        }
        items.push(item);
        for (index, item) in items.iter().enumerate() {
            let bare = if index == 0 {
                (implied, item.as_str())
            } else {
                (item.as_str(), "on")
            };
            let (key, value) = item.split_once('=').unwrap_or(bare);
            options.0.push((key.to_owned(), value.to_owned()));
        }
        options
    }

    fn flatten(&mut self, key: &str, value: Value) {
        match value {
            Value::Object(members) => {
                for (name, value) in members {
                    self.flatten(format!("{key}.{name}").trim_start_matches('.'), value);
                }
            }
            Value::String(text) => self.0.push((key.to_owned(), text)),
            other => self.0.push((key.to_owned(), other.to_string())),
        }
    }

    /// The last value given for `key`.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let found = self.0.iter().rfind(|(own, _)| own == key);
        found.map(|(_, value)| value.as_str())
    }

    /// The values of `key` at any depth, as in `file.file.driver`.
    fn nested(&self, key: &str) -> impl Iterator<Item = &str> {
        let fits = move |own: &str| own.rsplit('.').next() == Some(key);
        let found = self.0.iter().filter(move |(own, _)| fits(own));
        found.map(|(_, value)| value.as_str())
    }

    fn is_server(&self) -> bool {
        matches!(self.get("server"), Some("on" | "true" | "yes"))
    }
}

const REMOTE: &[&str] = &[
    "rbd",
    "nbd",
    "nbd+unix",
    "iscsi",
    "gluster",
    "nfs",
    "ssh",
    "http",
    "https",
    "pbs",
    "nvme",
    "nvme-io_uring",
    "virtio-blk-vhost-vdpa",
    "virtio-blk-vhost-user",
    "virtio-blk-vfio-pci",
];

pub(super) fn parse(arguments: &[String]) -> Command {
    let mut command = Command::default();
    let (mut sockets, mut monitors) = (Vec::new(), Vec::new());
    let mut proxmox_id = None;
    for pair in arguments.get(1..).unwrap_or_default().windows(2) {
        let (Some(option), value) = (pair[0].strip_prefix('-'), pair[1].as_str()) else {
            continue;
        };
        let options = |implied| Options::parse(value, implied);
        match option.trim_start_matches('-') {
            "name" => {
                if let Some(name) = options("guest").get("guest") {
                    command.identity.name = name.to_owned();
                }
            }
            "uuid" => command.identity.uuid = Some(value.to_owned()),
            "id" => proxmox_id = Some(value.to_owned()),
            "device" => device(&mut command, &options("driver")),
            "drive" | "blockdev" => disk(&mut command, &options("driver")),
            "hda" | "hdb" | "hdc" | "hdd" | "cdrom" => command.disk_files.push(value.to_owned()),
            "netdev" | "nic" | "net" => nic(&mut command, &options("type")),
            "chardev" => sockets.push(options("backend")),
            "mon" => monitors.push(options("chardev")),
            "qmp" => {
                let options = options("address");
                let path = options.get("address").and_then(|a| a.strip_prefix("unix:"));
                (command.monitors).extend(path.filter(|_| options.is_server()).map(Into::into));
            }
            "object" => {
                let kind = options("qom-type");
                let kinds = ["sev-guest", "sev-snp-guest", "tdx-guest", "rme-guest"];
                command.confidential |= kind.get("qom-type").is_some_and(|k| kinds.contains(&k));
            }
            _ => {}
        }
    }
    for monitor in monitors.iter().filter(|m| m.get("mode") == Some("control")) {
        let serves =
            |socket: &&Options| socket.get("id") == monitor.get("chardev") && socket.is_server();
        let path = sockets
            .iter()
            .find(serves)
            .and_then(|socket| socket.get("path"));
        command.monitors.extend(path.map(Into::into));
    }
    if proxmox_id.is_some() {
        command.identity.manager = Some("proxmox".into());
        command.identity.uuid = proxmox_id;
    }
    command
}

fn device(command: &mut Command, options: &Options) {
    let driver = options.get("driver").unwrap_or_default();
    if driver.starts_with("vhost-vsock") {
        command.cid = options.get("guest-cid").and_then(number);
    } else if [
        "vhost-user-blk",
        "vhost-user-scsi",
        "vhost-scsi",
        "scsi-generic",
    ]
    .iter()
    .any(|d| driver.starts_with(d))
    {
        let name = options
            .get("id")
            .or(options.get("chardev"))
            .unwrap_or(driver);
        command.remote_disks.push((name.into(), driver.into()));
    }
}

fn disk(command: &mut Command, options: &Options) {
    let name = options.get("id").or(options.get("node-name"));
    if options.get("if") == Some("pflash") || name.is_some_and(|name| name.contains("-pflash")) {
        return;
    }
    command.asynchronous_disks |= options.nested("aio").any(|aio| aio != "threads");
    let files = || options.nested("filename").chain(options.get("file"));
    let schemes = files().filter_map(|file| Some(file.split_once(':')?.0));
    let mut protocols = options.nested("driver").chain(schemes);
    if let Some(protocol) = protocols.find(|protocol| REMOTE.contains(protocol)) {
        (command.remote_disks).push((name.unwrap_or(protocol).into(), protocol.into()));
    } else if options.get("node-name").is_some() {
        // Here `file` names another node.
        (command.disk_files).extend(options.nested("filename").map(Into::into));
    } else {
        command.disk_files.extend(files().map(Into::into));
    }
}

fn nic(command: &mut Command, options: &Options) {
    let kind = options.get("type").unwrap_or("user");
    if !["tap", "bridge", "none", "nic", "hubport"].contains(&kind) {
        let name = options.get("id").unwrap_or(kind);
        command.other_nics.push((name.into(), kind.into()));
    }
}

/// As C's `strtoul` with base 0 reads it.
fn number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    fn command(line: &str) -> Command {
        parse(
            &line
                .split_whitespace()
                .map(str::to_owned)
                .collect::<Vec<_>>(),
        )
    }

    #[test]
    fn libvirt_writes_json() {
        let found = command(
            r#"qemu -name guest=a,,b,debug-threads=on -uuid 1-2
            -chardev socket,id=charmonitor,fd=31,server=on,wait=off -mon chardev=charmonitor,mode=control
            -blockdev {"driver":"file","filename":"/a.img","aio":"native","node-name":"s"}
            -blockdev {"node-name":"f","driver":"qcow2","file":"s"}
            -blockdev {"driver":"rbd","pool":"p","node-name":"ceph"}
            -device {"driver":"vhost-vsock-pci","guest-cid":4,"vhostfd":"25"}"#,
        );
        assert_eq!((found.identity.name.as_str(), found.cid), ("a,b", Some(4)));
        assert_eq!(found.disk_files, ["/a.img"]);
        assert_eq!(found.remote_disks, [("ceph".into(), "rbd".into())]);
        assert!(found.asynchronous_disks && found.monitors.is_empty());
    }

    #[test]
    fn proxmox_numbers_its_vms() {
        let found = command(
            "/usr/bin/kvm -id 104 -name db,debug-threads=on
            -chardev socket,id=qmp,path=/var/run/qemu-server/104.qmp,server=on,wait=off
            -mon chardev=qmp,mode=control
            -chardev socket,id=qmp-event,path=/var/run/qmeventd.sock,reconnect=5
            -mon chardev=qmp-event,mode=control
            -drive file=rbd:pool/vm-104-disk-0:conf=/c,if=none,id=drive-scsi0",
        );
        assert_eq!(found.identity.name, "db");
        assert_eq!(found.identity.manager.as_deref(), Some("proxmox"));
        assert_eq!(found.identity.uuid.as_deref(), Some("104"));
        assert_eq!(
            found.monitors,
            [PathBuf::from("/var/run/qemu-server/104.qmp")]
        );
        assert_eq!(found.remote_disks, [("drive-scsi0".into(), "rbd".into())]);
    }

    #[test]
    fn only_the_vsock_device_gives_a_cid() {
        assert_eq!(
            command("qemu -name a,,guest-cid=9 -append guest-cid=9").cid,
            None
        );
        assert_eq!(
            command("qemu -device vhost-vsock-pci,id=a,,guest-cid=9").cid,
            None
        );
        assert_eq!(
            command("qemu --device vhost-vsock-device,guest-cid=0x10").cid,
            Some(16)
        );
        assert_eq!(
            command("qemu -device vhost-vsock-pci,guest-cid=010").cid,
            Some(8)
        );
    }

    #[test]
    fn what_the_host_cannot_see_is_noted() {
        let found = command("qemu -nic user -object sev-snp-guest,id=s -qmp unix:/q,server,nowait");
        assert_eq!(found.other_nics, [("user".into(), "user".into())]);
        assert_eq!(
            (found.confidential, found.monitors),
            (true, vec!["/q".into()])
        );
    }
}
