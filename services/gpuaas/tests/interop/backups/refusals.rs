//! What the bucket holds, and each way in which a restore is refused before it has changed anything.

use std::fs;

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use secrecy::ExposeSecret;
use store::Sealer;

use crate::{
    harness::{
        Site,
        backups::WITH_DATABASES,
        command::{failure, success},
        text,
    },
    minio::Minio,
};

/// `settings` gives those of the backup, from its key.
pub async fn leave_the_site_alone(
    site: &Site,
    minio: &Minio,
    backup: &str,
    settings: &impl Fn(&str) -> String,
    key: &str,
) {
    let refused = async |cause: &str| {
        let said = failure(&site.restore(&["load", backup, "--overwrite"]).await);
        assert!(said.contains("nothing was changed") && said.contains(cause), "{said}");
    };
    let read =
        async |path: &Path| minio.s3.get(path).await.unwrap().bytes().await.unwrap().to_vec();
    let write = async |path: &Path, bytes: &[u8]| {
        minio.s3.put(path, bytes.to_vec().into()).await.unwrap();
    };
    let path = |name: &str| Path::from(format!("backups/{backup}/{name}"));

    let objects: Vec<_> = minio.s3.list(Some(&"backups".into())).try_collect().await.unwrap();
    assert!(objects.len() > 30);
    for object in objects {
        let bytes = read(&object.location).await;
        assert!(!String::from_utf8_lossy(&bytes).contains("PRIVATE KEY"), "{}", object.location);
        // So begins whatever zstd has compressed, and nothing has sealed.
        assert!(!bytes.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]), "{}", object.location);
    }

    for (name, cause) in [("storage-plugin.volumes.0", "its checksum"), ("manifest", "altered")] {
        let whole = read(&path(name)).await;
        let mut flipped = whole.clone();
        flipped[whole.len() - 20] ^= 1;
        for damaged in [&flipped, &whole[..whole.len() - 1]] {
            write(&path(name), damaged).await;
            refused(cause).await;
        }
        assert!(failure(&site.backup(&["verify"]).await).contains("is damaged"));
        write(&path(name), &whole).await;
    }
    let (part, aside) = (path("orbiter-auth.tenants.0"), Path::from("aside"));
    minio.s3.rename(&part, &aside).await.unwrap();
    refused("orbiter-auth.tenants.0 is missing").await;
    minio.s3.rename(&aside, &part).await.unwrap();

    let other_key = Sealer::generate_key().unwrap();
    site.configure_backups(&settings(other_key.expose_secret()));
    refused("wrong key: backup").await;
    site.configure_backups(&format!(
        "old_keys = ['{key}']\n{}",
        settings(other_key.expose_secret())
    ));

    let file = site.dir.join("config/storage-plugin.toml");
    let (own, shown) = (fs::read_to_string(&file).unwrap(), site.settings("storage-plugin"));
    let sealing_key = text(&shown["database"]["sealing_key"]);
    fs::write(&file, own.replace(sealing_key, other_key.expose_secret())).unwrap();
    refused("wrong key: the secrets of storage-plugin").await;
    fs::write(&file, own).unwrap();

    assert!(failure(&site.restore(&["load", backup]).await).contains("--overwrite"));
    assert!(
        failure(&site.restore(&["load", "20200101T000000.000Z"]).await)
            .contains("no finished backup")
    );
    assert!(failure(&site.restore(&["compare"]).await).contains("no restore is under way"));
    assert!(failure(&site.restore(&["pki", backup, "--to", "pki"]).await).contains("not an empty"));
    success(&site.restore(&["pki", "latest", "--to", "recovered"]).await);
    let root_key = |dir: &str| fs::read(site.dir.join(dir).join("ca.key")).unwrap();
    assert_eq!(root_key("recovered/pki"), root_key("pki"));
    for service in WITH_DATABASES {
        assert!(!site.log(service).contains("a restore has begun"), "{service}");
    }

    prunes_only_what_is_past_its_time(site, minio, backup).await;
}

async fn prunes_only_what_is_past_its_time(site: &Site, minio: &Minio, backup: &str) {
    let name =
        |days| (chrono::Utc::now() - chrono::TimeDelta::days(days)).format("%Y%m%dT%H%M%S%.3fZ");
    let planted = [
        (format!("{}/manifest", name(370)), false),
        (format!("{}/manifest", name(360)), true),
        (format!("{}/unfinished.0", name(2)), false),
        (format!("{}/unfinished.0", name(0)), true),
        ("notes/manifest".to_owned(), true),
    ];
    let planted = planted.map(|(name, stays)| (Path::from(format!("backups/{name}")), stays));
    for (path, _) in &planted {
        minio.s3.put(path, "x".into()).await.unwrap();
    }
    let newest = site.take_backup().await;
    for (path, stays) in planted {
        assert_eq!(minio.s3.head(&path).await.is_ok(), stays, "{path}");
    }
    let listed = success(&site.backup(&["list"]).await);
    let names = Vec::from_iter(listed.lines().map(|line| line.split(' ').next().unwrap()));
    assert_eq!(names[1..], [backup, &newest], "{listed}");
}
