//! A service's log reaches a syslog collector.

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{TcpListener, UdpSocket},
};

use crate::harness::{Stack, eventually};

/// Asserts an RFC 5424 message at the level `info` of the facility `local0`, and gives its JSON.
fn read(message: &[u8], service: &str) -> Value {
    let message = String::from_utf8_lossy(message);
    let [priority, time, _host, program, _pid, "-", "-", json] =
        Vec::from_iter(message.splitn(8, ' '))[..]
    else {
        panic!("{message}");
    };
    assert_eq!(program, service);
    chrono::DateTime::parse_from_rfc3339(time).unwrap();
    let line: Value = json.parse().unwrap();
    assert_eq!(priority == "<134>1", line["level"] == "INFO", "{message}");
    line
}

#[tokio::test]
async fn the_log_is_forwarded_over_udp_and_tcp_and_outlasts_a_hang_up() {
    let (udp, tcp) = (
        UdpSocket::bind("127.0.0.1:0").await.unwrap(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let [udp_at, tcp_at] = [udp.local_addr(), tcp.local_addr()].map(Result::unwrap);
    let settings =
        format!("alert-relay.mesh.syslog = 'udp://{udp_at}'\nedge.mesh.syslog = 'tcp://{tcp_at}'");
    let stack = Stack::start(1, &settings).await;
    eventually("the relay's first line", || async {
        let mut datagram = [0; 4096];
        let length = udp.recv(&mut datagram).await.unwrap();
        (read(&datagram[..length], "alert-relay")["message"] == "serving").then_some(())
    })
    .await;

    drop(tcp.accept().await.unwrap());
    stack.portal().get("/version").await.expect(200);
    eventually("the line after the hang-up", || async {
        let mut stream = BufReader::new(tcp.accept().await.unwrap().0);
        loop {
            let mut length = Vec::new();
            stream.read_until(b' ', &mut length).await.unwrap();
            let mut message = vec![0; String::from_utf8_lossy(&length).trim().parse().unwrap()];
            stream.read_exact(&mut message).await.unwrap();
            if read(&message, "edge")["route"] == "/version" {
                return Some(());
            }
        }
    })
    .await;
}
