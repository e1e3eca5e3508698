//! Receives the agent's replies, without allocating.
//!
//! When a read empties a vsock socket, Linux sends the peer a credit update. The interrupt that ends
//! that packet can come a timeslice later, and preempts the measured thread. Its next read then
//! needs a round trip, which sends another update, and so on. So a short reply is only peeked at,
//! and is removed once the next request has been sent, while the thread waits anyway.

use std::io::{self, IoSliceMut, Read};

use rustix::net::{RecvFlags, recv};
use socket2::Socket;
use vpapi_protocol::Frame;

/// The longest reply that is left in the socket. It holds the tallies of any one read.
const SHORT_REPLY: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Replies {
    peeks: bool,
    /// The length of the previous reply, if it is still in the socket.
    unread: usize,
}

impl Replies {
    /// Unless it `peeks`, it reads each reply at once.
    pub fn new(peeks: bool) -> Self {
        Self { peeks, unread: 0 }
    }

    /// Waits once for more of a reply, of which `buffer` has `filled` bytes. Returns whether no more
    /// is to be waited for.
    pub fn receive(
        &mut self,
        mut socket: &Socket,
        buffer: &mut [u8],
        filled: &mut usize,
    ) -> io::Result<bool> {
        if self.unread > 0 {
            *filled = self.remove_previous(socket, buffer)?;
            if *filled > 0 {
                return Ok(!is_partial(&buffer[..*filled]));
            }
        }
        if self.peeks && *filled == 0 {
            let (peeked, _) = recv(socket, &mut *buffer, RecvFlags::PEEK)?;
            if peeked <= SHORT_REPLY && !is_partial(&buffer[..peeked]) {
                self.unread = peeked;
                *filled = peeked;
                return Ok(true);
            }
        }
        let read = socket.read(&mut buffer[*filled..])?;
        if read == 0 && *filled < buffer.len() {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        *filled += read;
        Ok(read == 0 || !is_partial(&buffer[..*filled]))
    }

    /// Also reads as much of the new reply as has come, and returns its length. The two may share a
    /// packet buffer, and Linux up to 6.12.88 peeks past the end of one that is partly read.
    fn remove_previous(&mut self, mut socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
        let mut previous = [0; SHORT_REPLY];
        let mut parts = [&mut previous[..self.unread], buffer].map(IoSliceMut::new);
        let read = socket.read_vectored(&mut parts)?;
        let of_new = read.checked_sub(std::mem::take(&mut self.unread));
        of_new.ok_or(io::ErrorKind::ConnectionReset.into())
    }
}

fn is_partial(bytes: &[u8]) -> bool {
    matches!(Frame::parse(bytes), Ok(None))
}

#[test]
fn replies_arrive_whole_and_once_whether_they_are_short_long_or_split() -> io::Result<()> {
    use std::io::Write;
    use std::time::Duration;

    let (guest, mut agent) = Socket::pair(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
    guest.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut replies = Replies::new(true);
    for (length, first_part) in [
        (9, 9),
        (512, 512),
        (513, 513),
        (8, 8),
        (40, 3),
        (7, 7),
        (30, 30),
    ] {
        let mut reply = u32::try_from(length).unwrap().to_le_bytes().to_vec();
        reply.resize(length, reply[0]);
        let mut buffer = [0; 1024];
        let mut filled = 0;
        agent.write_all(&reply[..first_part])?;
        while !replies.receive(&guest, &mut buffer, &mut filled)? {
            agent.write_all(&reply[first_part..])?;
        }
        assert_eq!(buffer[..filled], reply);
    }
    drop(agent);
    let error = replies.receive(&guest, &mut [0; 16], &mut 0).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    Ok(())
}
