//! A client for QEMU's monitor protocol, QMP.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::error::{Doing, Error, Result};

pub(crate) struct Qmp {
    stream: BufReader<UnixStream>,
    last_id: u64,
}

impl Qmp {
    pub fn new(stream: UnixStream) -> Self {
        let stream = BufReader::new(stream);
        Self { stream, last_id: 0 }
    }

    /// Must come first, once in the life of each QEMU process.
    pub fn greet(&mut self) -> Result<()> {
        self.execute("qmp_capabilities", json!({})).map(drop)
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.last_id += 1;
        let action = format!("send {command} to QEMU's monitor");
        let request = json!({"execute": command, "arguments": arguments, "id": self.last_id});
        let line = format!("{request}\n");
        let stream = self.stream.get_mut();
        stream.write_all(line.as_bytes()).doing(&action)?;
        for line in (&mut self.stream).lines() {
            // Greetings and events come in between.
            let mut reply: Value = serde_json::from_str(&line.doing(&action)?).unwrap_or_default();
            if reply["id"] == self.last_id {
                return match reply["error"]["desc"].as_str() {
                    Some(cause) => Err(Error::Monitor(format!("{command}: {cause}"))),
                    None => Ok(reply["return"].take()),
                };
            }
        }
        Err(ErrorKind::UnexpectedEof).doing(action)
    }

    /// Runs `migrate` or `migrate-incoming` to its end.
    pub fn migrate(&mut self, command: &str, uri: &str) -> Result<()> {
        let unlimited = json!({"max-bandwidth": 1_u64 << 40});
        self.execute("migrate-set-parameters", unlimited)?;
        self.execute(command, json!({"uri": uri}))?;
        loop {
            let state = self.execute("query-migrate", json!({}))?;
            match state["status"].as_str() {
                Some("completed") => return Ok(()),
                Some("failed" | "cancelled") => {
                    return Err(Error::Monitor(format!("{command}: {state}")));
                }
                _ => thread::sleep(Duration::from_millis(20)),
            }
        }
    }
}
