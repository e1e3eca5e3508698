//! `virDomainBlockStatsFlags`, spoken to libvirt's read-only socket. Its wire format never changes.

use std::{collections::HashMap, io};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::UnixStream,
};
use vpapi_snapshot::{Device, DiskIo};

use crate::discovery::Domain;

/// The modular daemon's, and the monolithic one's.
const SOCKETS: [&str; 2] = [
    "/run/libvirt/virtqemud-sock-ro",
    "/run/libvirt/libvirt-sock-ro",
];

// From libvirt's remote_protocol.x.
const PROGRAM: u32 = 0x2000_8086;
const CONNECT_OPEN: u32 = 1;
const CONNECT_CLOSE: u32 = 2;
const AUTH_LIST: u32 = 66;
const AUTH_POLKIT: u32 = 70;
const DOMAIN_BLOCK_STATS_FLAGS: u32 = 243;
const MOST_PARAMETERS: u32 = 16;
/// The type of a parameter that is a signed number of 64 bits.
const LONG_LONG: u32 = 3;
const POLKIT: [u8; 4] = [0, 0, 0, 2];
const READ_ONLY: u32 = 1;
const HEADER: usize = 28;

pub(super) async fn disks(domain: &Domain) -> io::Result<Vec<Device<DiskIo>>> {
    let stream = match UnixStream::connect(SOCKETS[0]).await {
        Ok(stream) => stream,
        Err(_) => UnixStream::connect(SOCKETS[1]).await?,
    };
    query(stream, domain).await
}

async fn query(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    domain: &Domain,
) -> io::Result<Vec<Device<DiskIo>>> {
    let uuid = u128::from_str_radix(&domain.uuid.replace('-', ""), 16).map_err(io::Error::other)?;
    let methods = call(&mut stream, AUTH_LIST, Xdr::default()).await??;
    if methods.get(4..8) == Some(&POLKIT) {
        call(&mut stream, AUTH_POLKIT, Xdr::default()).await??;
    }
    let open = Xdr::default()
        .word(1)
        .text("qemu:///system")
        .word(READ_ONLY);
    call(&mut stream, CONNECT_OPEN, open).await??;

    let mut disks = Vec::new();
    for disk in &domain.disks {
        let which = Xdr::default()
            .text(&domain.name)
            .bytes(&uuid.to_be_bytes())
            .word(0)
            .text(disk)
            .word(MOST_PARAMETERS)
            .word(0);
        let reply = call(&mut stream, DOMAIN_BLOCK_STATS_FLAGS, which).await?;
        let io = reply.and_then(|reply| Ok(disk_io(&reply).ok_or(io::ErrorKind::InvalidData)?));
        disks.push(Device::new(disk, "libvirt", io.into()));
    }
    // Without this, the daemon logs an error.
    call(&mut stream, CONNECT_CLOSE, Xdr::default()).await??;
    Ok(disks)
}

/// The reply is a list of parameters, each with its name, its type and its value.
fn disk_io(mut reply: &[u8]) -> Option<DiskIo> {
    fn word(bytes: &mut &[u8]) -> Option<u32> {
        Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
    }
    let mut counts = HashMap::new();
    for _ in 0..word(&mut reply)? {
        let length = word(&mut reply)? as usize;
        let name = &reply.split_off(..length.next_multiple_of(4))?[..length];
        word(&mut reply).filter(|&kind| kind == LONG_LONG)?;
        let value = i64::from_be_bytes(reply.split_off(..8)?.try_into().ok()?);
        counts.insert(name, value);
    }
    // A count that the hypervisor lacks is missing, or -1.
    let count = |name: &str| u64::try_from(*counts.get(name.as_bytes())?).ok();
    Some(DiskIo {
        read_bytes: count("rd_bytes")?,
        write_bytes: count("wr_bytes")?,
        read_ops: count("rd_operations"),
        write_ops: count("wr_operations"),
        read_ns: count("rd_total_times"),
        write_ns: count("wr_total_times"),
    })
}

/// The outer error is the connection's, and the inner one libvirt's.
async fn call(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    procedure: u32,
    arguments: Xdr,
) -> io::Result<io::Result<Vec<u8>>> {
    let length = u32::try_from(HEADER + arguments.0.len()).map_err(io::Error::other)?;
    // Length, program, version, procedure, type (call), serial and status.
    let header = [length, PROGRAM, 1, procedure, 0, 0, 0];
    let message = header
        .into_iter()
        .fold(Xdr::default(), Xdr::word)
        .bytes(&arguments.0);
    stream.write_all(&message.0).await?;

    let length = stream.read_u32().await? as usize;
    if !(HEADER..1 << 16).contains(&length) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut reply = vec![0; length - 4];
    stream.read_exact(&mut reply).await?;
    let body = reply.split_off(HEADER - 4);
    if reply.ends_with(&[0; 4]) {
        return Ok(Ok(body));
    }
    // An error has a code, a domain, and then an optional message.
    let message = body
        .get(16..)
        .unwrap_or_default()
        .split(|&byte| byte == 0)
        .next();
    let message = String::from_utf8_lossy(message.unwrap_or_default());
    Ok(Err(io::Error::other(format!("libvirt says: {message}"))))
}

#[derive(Default)]
struct Xdr(Vec<u8>);

impl Xdr {
    fn word(self, word: u32) -> Self {
        self.bytes(&word.to_be_bytes())
    }

    fn text(self, text: &str) -> Self {
        self.word(text.len().try_into().unwrap_or(u32::MAX))
            .bytes(text.as_bytes())
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_be_bytes()).collect()
    }

    /// `kind` is 0 for a call and 1 for a reply.
    fn message(procedure: u32, kind: u32, status: u32, body: &[u8]) -> Vec<u8> {
        let length = u32::try_from(28 + body.len()).unwrap();
        [
            &words(&[length, 0x2000_8086, 1, procedure, kind, 0, status]),
            body,
        ]
        .concat()
    }

    #[tokio::test]
    async fn one_disks_error_spoils_no_other() {
        let error = [&words(&[8, 10, 1, 4])[..], b"gone", &words(&[2, 0])].concat();
        let counts = [
            ("wr_bytes", 512),
            ("wr_operations", -1),
            ("rd_bytes", 4096),
            ("rd_operations", 3),
        ];
        let parameters = counts
            .into_iter()
            .fold(Xdr::default().word(4), |list, (name, count)| {
                list.text(name).word(3).bytes(&i64::to_be_bytes(count))
            });
        let script = [
            message(66, 1, 0, &words(&[1, 2])),
            message(70, 1, 0, &words(&[1])),
            message(1, 1, 0, &[]),
            message(243, 1, 1, &error),
            message(243, 1, 0, &parameters.word(4).0),
            message(2, 1, 0, &[]),
        ]
        .concat();
        let domain = Domain {
            name: "web".into(),
            uuid: "00000001-0000-0002-0000-000300000004".into(),
            disks: vec!["vda".into(), "vdb".into()],
            ..Domain::default()
        };
        let mut sent = Vec::new();
        let disks = query(tokio::io::join(&script[..], &mut sent), &domain)
            .await
            .unwrap();
        assert_eq!(disks[0].io.get(), Err("libvirt says: gone"));
        let io = disks[1].io.value().unwrap();
        assert_eq!((io.read_bytes, io.write_bytes), (4096, 512));
        assert_eq!((io.read_ops, io.write_ops), (Some(3), None));

        let open = [&words(&[1, 14])[..], b"qemu:///system\0\0", &words(&[1])].concat();
        let which = |disk: &[u8]| {
            [
                &words(&[3])[..],
                b"web\0",
                &words(&[1, 2, 3, 4, 0, 3]),
                disk,
                &words(&[16, 0]),
            ]
            .concat()
        };
        let calls = [
            (66, vec![]),
            (70, vec![]),
            (1, open),
            (243, which(b"vda\0")),
            (243, which(b"vdb\0")),
            (2, vec![]),
        ];
        assert_eq!(
            sent,
            calls
                .map(|(procedure, body)| message(procedure, 0, 0, &body))
                .concat()
        );
    }
}
