//! Just enough MQTT 3.1.1 and HTTP to tell whether a stream of bytes is being served.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn dial(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub fn connect_packet(id: &str) -> Vec<u8> {
    let len = id.len() as u8;
    [&[0x10, 12 + len, 0, 4][..], b"MQTT", &[4, 2, 0, 0, 0, len], id.as_bytes()].concat()
}

pub trait Wire: Read + Write {
    /// `false` if the connection ends instead. Silence fails the test.
    fn is_answered(&mut self, request: &[u8], answer: &[u8]) -> bool {
        let mut got = vec![0; answer.len()];
        match self.write_all(request).and_then(|()| self.read_exact(&mut got)) {
            Ok(()) => assert_eq!(got, answer),
            Err(error) => {
                assert_ne!(error.kind(), io::ErrorKind::WouldBlock);
                return false;
            }
        }
        true
    }

    fn connects(&mut self, id: &str) -> bool {
        self.is_answered(&connect_packet(id), &[0x20, 2, 0, 0])
    }

    fn pings(&mut self) -> bool {
        self.is_answered(&[0xc0, 0], &[0xd0, 0])
    }

    /// Waits for the broker to end it, whatever it says first.
    fn await_end(&mut self) {
        let ended = self.read_to_end(&mut Vec::new());
        assert!(!ended.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
    }

    /// Leaves the connection open for another request.
    fn gets_status(&mut self) -> bool {
        if !self
            .is_answered(b"HEAD /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n", b"HTTP/1.1 200")
        {
            return false;
        }
        let mut last = [0; 4];
        while &last != b"\r\n\r\n" {
            last.rotate_left(1);
            self.read_exact(&mut last[3..]).unwrap();
        }
        true
    }
}

impl<T: Read + Write> Wire for T {}
