//! A client for QEMU's monitor protocol, QMP.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};

use serde_json::{Value, json};

use crate::error::{Doing, Error, Result};

pub(crate) struct Qmp<S> {
    stream: BufReader<S>,
    last_id: u64,
    /// The status in the latest event about a migration.
    migration: Value,
}

impl<S: Read + Write> Qmp<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream: BufReader::new(stream),
            last_id: 0,
            migration: Value::Null,
        }
    }

    /// Must come first, once in the life of each QEMU process.
    pub fn greet(&mut self) -> Result<()> {
        self.execute("qmp_capabilities", json!({})).map(drop)
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.last_id += 1;
        let request = json!({"execute": command, "arguments": arguments, "id": self.last_id});
        let line = format!("{request}\n");
        let sent = self.stream.get_mut().write_all(line.as_bytes());
        sent.doing(format!("send {command} to QEMU's monitor"))?;
        loop {
            // Greetings and events come in between.
            let mut reply = self.receive(command)?;
            if reply["id"] == self.last_id {
                return match reply["error"]["desc"].as_str() {
                    Some(cause) => Err(Error::Monitor(format!("{command}: {cause}"))),
                    None => Ok(reply["return"].take()),
                };
            }
        }
    }

    /// Waits for the event called `name`.
    pub fn wait_for(&mut self, name: &str) -> Result<()> {
        while self.receive(name)?["event"] != name {}
        Ok(())
    }

    /// Turns on a capability of migration.
    pub fn enable(&mut self, capability: &str) -> Result<()> {
        let capabilities = json!({"capabilities": [{"capability": capability, "state": true}]});
        self.execute("migrate-set-capabilities", capabilities)
            .map(drop)
    }

    /// Runs `migrate` or `migrate-incoming` to its end.
    pub fn migrate(&mut self, command: &str, uri: &str) -> Result<()> {
        self.enable("events")?;
        let unlimited = json!({"max-bandwidth": 1_u64 << 40});
        self.execute("migrate-set-parameters", unlimited)?;
        self.migration = Value::Null;
        self.execute(command, json!({"uri": uri}))?;
        while self.migration != "completed" {
            if self.migration == "failed" || self.migration == "cancelled" {
                let state = self.execute("query-migrate", json!({}))?;
                return Err(Error::Monitor(format!("{command}: {state}")));
            }
            self.receive(command)?;
        }
        Ok(())
    }

    fn receive(&mut self, awaited: &str) -> Result<Value> {
        let line = (&mut self.stream).lines().next();
        let line = line.unwrap_or(Err(ErrorKind::UnexpectedEof.into()));
        let line = line.doing(format!("hear of {awaited} from QEMU's monitor"))?;
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        if message["event"] == "MIGRATION" {
            self.migration = message["data"]["status"].clone();
        }
        Ok(message)
    }
}
