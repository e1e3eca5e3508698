//! Messages with descriptors, between the agent's two processes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::{Serialize, de::DeserializeOwned};

/// Room for the descriptors of one message.
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

/// One end of a socket that keeps messages apart. Its calls block.
pub struct Channel {
    socket: OwnedFd,
    buffer: Vec<u8>,
}

impl Channel {
    /// The longest message on a VM's channel: the ids of 2,048 threads fit.
    pub const OF_VM: usize = 16 << 10;
    /// The longest on the channel that all VMs share.
    pub const OF_CONTROL: usize = 192 << 10;

    pub fn sockets() -> io::Result<(OwnedFd, OwnedFd)> {
        let kind = SocketType::SEQPACKET;
        Ok(socketpair(
            AddressFamily::UNIX,
            kind,
            SocketFlags::CLOEXEC,
            None,
        )?)
    }

    pub fn new(socket: OwnedFd, longest: usize) -> Self {
        let buffer = vec![0; longest];
        Self { socket, buffer }
    }

    /// Makes each later call fail once it has waited for this long.
    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        set_socket_timeout(&self.socket, Timeout::Send, Some(timeout))?;
        set_socket_timeout(&self.socket, Timeout::Recv, Some(timeout))?;
        Ok(())
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let parts = [IoSlice::new(&bytes)];
        retry_on_intr(|| sendmsg(&self.socket, &parts, &mut ancillary, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// An error once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut parts = [IoSliceMut::new(&mut self.buffer)];
        let flags = RecvFlags::CMSG_CLOEXEC;
        let received = retry_on_intr(|| recvmsg(&self.socket, &mut parts, &mut ancillary, flags))?;
        let mut descriptors = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(sent) = message {
                descriptors.extend(sent);
            }
        }
        let message = serde_json::from_slice(&self.buffer[..received.bytes])?;
        Ok((message, descriptors))
    }
}
