//! `query-blockstats`, on a monitor socket that is held no longer than that takes.

use std::io;

use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::UnixStream,
};
use vpapi_snapshot::{Device, DiskIo, Seen};

use crate::{paths, vm::Vm};

/// The most that is read from a VMM in one query.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
struct Block {
    #[serde(default)]
    device: String,
    qdev: Option<String>,
    stats: Stats,
}

#[derive(Deserialize)]
struct Stats {
    rd_bytes: u64,
    wr_bytes: u64,
    rd_operations: u64,
    wr_operations: u64,
    rd_total_time_ns: Option<u64>,
    wr_total_time_ns: Option<u64>,
}

pub(super) async fn disks(vm: &Vm) -> io::Result<Vec<Device<DiskIo>>> {
    // A monitor serves one client at a time, and a spare one is usually given last.
    let path = vm.command.monitors.last().ok_or(io::ErrorKind::NotFound)?;
    let socket = tokio::task::block_in_place(|| vm.process.resolve(path))?;
    let stream = UnixStream::connect(paths::of_descriptor(&socket)).await?;
    if stream.peer_cred()?.pid() != Some(vm.process.pid()) {
        return Err(io::Error::other(
            "another process listens on the monitor's socket",
        ));
    }
    query(stream).await
}

async fn query(stream: impl AsyncRead + AsyncWrite) -> io::Result<Vec<Device<DiskIo>>> {
    let (reader, mut writer) = tokio::io::split(stream);
    let mut lines = BufReader::new(reader.take(MAX_BYTES)).lines();
    lines.next_line().await?;
    let mut answer = Value::Null;
    for command in ["qmp_capabilities", "query-blockstats"] {
        writer
            .write_all(format!("{{\"execute\":\"{command}\"}}\n").as_bytes())
            .await?;
        answer = loop {
            let line = lines
                .next_line()
                .await?
                .ok_or(io::ErrorKind::UnexpectedEof)?;
            let mut message: serde_json::Map<_, _> = serde_json::from_str(&line)?;
            match (message.remove("return"), message.get("error")) {
                (Some(answer), _) => break answer,
                (_, Some(error)) => return Err(io::Error::other(error["desc"].to_string())),
                // An event.
                _ => {}
            }
        };
    }
    let disk = |Block {
                    device,
                    qdev,
                    stats,
                }| {
        let name = Some(device).filter(|name| !name.is_empty()).or(qdev)?;
        let name = name
            .trim_start_matches("/machine/peripheral/")
            .trim_end_matches("/virtio-backend");
        let io = DiskIo {
            read_bytes: stats.rd_bytes,
            write_bytes: stats.wr_bytes,
            read_ops: Some(stats.rd_operations),
            write_ops: Some(stats.wr_operations),
            read_ns: stats.rd_total_time_ns,
            write_ns: stats.wr_total_time_ns,
        };
        Some(Device::new(name, "qmp", Seen::Value(io)))
    };
    Ok(Vec::<Block>::deserialize(answer)?
        .into_iter()
        .filter_map(disk)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answered(lines: &[&str]) -> io::Result<Vec<Device<DiskIo>>> {
        let script = lines.join("\r\n");
        query(tokio::io::join(script.as_bytes(), tokio::io::sink())).await
    }

    #[tokio::test]
    async fn events_may_come_between_answers() {
        let disks = answered(&[
            r#"{"QMP": {}}"#,
            r#"{"return": {}}"#,
            r#"{"event": "STOP"}"#,
            r#"{"return": [{"device": "", "qdev": "/machine/peripheral/a/virtio-backend", "stats": {"rd_bytes": 1, "wr_bytes": 2, "rd_operations": 3, "wr_operations": 4}}]}"#,
        ]);
        let disk = &disks.await.unwrap()[0];
        let io = disk.io.value().unwrap();
        assert_eq!(
            (disk.name.as_str(), io.write_bytes, io.read_ops),
            ("a", 2, Some(3))
        );
    }

    #[tokio::test]
    async fn refusals_and_nonsense_are_errors() {
        let refused = answered(&["{}", r#"{"error": {"desc": "busy"}}"#]).await;
        assert!(refused.unwrap_err().to_string().contains("busy"));
        assert!(answered(&["{}", "[1]"]).await.is_err());
        assert!(answered(&["{}"]).await.is_err());
    }
}
