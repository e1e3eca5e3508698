//! The connection to one machine's runner, shared by all its jobs.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use parking_lot::Mutex;

use crate::wire::Report;

/// Hands each report to the job that it concerns.
pub(crate) struct Channel {
    writer: Mutex<UnixStream>,
    listeners: Arc<Mutex<HashMap<u32, Sender<Report>>>>,
}

impl Channel {
    pub fn new(port: UnixStream) -> io::Result<Self> {
        port.set_read_timeout(None)?;
        let mut reader = port.try_clone()?;
        let channel = Self {
            writer: Mutex::new(port),
            listeners: Arc::default(),
        };
        let listeners = Arc::clone(&channel.listeners);
        thread::Builder::new().spawn(move || {
            while let Ok(report) = Report::read(&mut reader) {
                let (job, exited) = (report.job, report.exited);
                let mut listeners = listeners.lock();
                let heard = listeners
                    .get(&job)
                    .is_some_and(|to| to.send(report).is_ok());
                if exited || !heard {
                    listeners.remove(&job);
                }
            }
        })?;
        Ok(channel)
    }

    /// The reports on `job` from now on.
    pub fn listen(&self, job: u32) -> Receiver<Report> {
        let (sender, receiver) = mpsc::channel();
        self.listeners.lock().insert(job, sender);
        receiver
    }

    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        let mut writer = self.writer.lock();
        let sent = writer.write_all(message);
        if sent.is_err() {
            // After half a message the runner would misread all that follows.
            writer.shutdown(std::net::Shutdown::Write).ok();
        }
        sent
    }
}
