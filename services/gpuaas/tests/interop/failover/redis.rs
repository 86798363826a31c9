use devstack::{Process, Store, Supervisor, ports};
use tokio::net::TcpStream;

use super::Ground;
use crate::harness::command::{failure, gpuaas, success};

#[tokio::test]
async fn the_edge_verifies_redis_against_its_ca_file() {
    let (ground, port, mut supervisor) = (Ground::new(), ports::pick().unwrap(), Supervisor::new());
    let (dir, port) = (ground.0.path(), port.number());
    let program = Store::Redis.programs().await.unwrap().join("valkey-server");
    let server = Process::new("redis", program, ground.path("redis.log"))
        .current_dir(dir)
        .args(["--bind", "127.0.0.1", "--port", "0", "--tls-port", &port.to_string(), "--save", ""])
        .args(["--tls-cert-file", "api.pem", "--tls-key-file", "api.key"])
        .args(["--tls-auth-clients", "no"])
        .env("LC_ALL", "C");
    supervisor.start([server]).await.unwrap();
    let probe = || async { Ok(TcpStream::connect(("127.0.0.1", port)).await?) };
    supervisor.ready("redis", probe).await.unwrap();

    let url = format!("rediss://127.0.0.1:{port}");
    let purge = async |roots| {
        let settings = [("GPUAAS__REDIS__URL", &*url), ("GPUAAS__REDIS__CA_FILE", roots)];
        gpuaas(dir, &["purge-cache", "acme"], &settings).await
    };
    assert!(success(&purge("ca.pem").await).contains("Deleted 0 keys"));
    let error = failure(&purge("stranger.pem").await);
    assert!(error.contains("certificate"), "{error}");
}
