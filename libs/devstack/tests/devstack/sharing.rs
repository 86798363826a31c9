//! What keeps concurrent stacks and tests apart.

use std::collections::HashSet;
use std::net::TcpListener;

use devstack::{DirLock, ports, testing};
use mongodb::bson::{Document, doc};
use redis::AsyncTypedCommands;
use sqlx::{Connection, PgConnection};

#[test]
fn picked_ports_are_distinct_and_can_be_bound() {
    let picked: Vec<_> = (0..300).map(|_| ports::pick().unwrap()).collect();
    let numbers: HashSet<_> = picked.iter().map(ports::Port::number).collect();
    assert_eq!(numbers.len(), picked.len());
    assert!(numbers.iter().any(|&number| TcpListener::bind(("127.0.0.1", number)).is_ok()));
}

#[tokio::test]
async fn a_taken_port_is_named() {
    let (reserved, bound) = (ports::pick().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (reserved, bound) = (reserved.number(), bound.local_addr().unwrap().port());
    let (first, second) =
        tokio::join!(ports::reserve(reserved, "api"), ports::ensure_free(bound, "sim"));
    assert_eq!(first.unwrap_err().to_string(), format!("port {reserved} (api) is not free"));
    assert_eq!(second.unwrap_err().to_string(), format!("port {bound} (sim) is not free"));
}

#[test]
fn a_directory_has_one_holder_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let first = DirLock::acquire(dir.path()).unwrap();
    let refusal = DirLock::acquire(dir.path()).unwrap_err().to_string();
    assert!(refusal.contains(&format!("pid {}", std::process::id())), "{refusal}");
    drop(first);
    assert!(DirLock::acquire(dir.path()).is_ok());
}

#[test]
fn test_databases_are_empty_and_outlive_the_runtime_that_asked_first() {
    for _ in 0..2 {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (postgres, mongodb, redis) =
                tokio::join!(testing::postgres(), testing::mongodb(), testing::redis());

            let mut postgres = PgConnection::connect(&postgres).await.unwrap();
            sqlx::query("CREATE TABLE once ()").execute(&mut postgres).await.unwrap();

            let mongodb = mongodb::Client::with_uri_str(mongodb).await.unwrap();
            let once = mongodb.default_database().unwrap().collection::<Document>("once");
            once.insert_one(doc! { "_id": 1 }).await.unwrap();

            let redis = redis::Client::open(redis).unwrap();
            let mut redis = redis.get_multiplexed_async_connection().await.unwrap();
            assert!(redis.set_nx("once", 1).await.unwrap());
        });
    }
}
