//! One service's MongoDB database, document by document. The service makes its indexes again.

use anyhow::{Context, ensure};
use domain::Service;
use futures::TryStreamExt;
use mongodb::{
    ClientSession, Database,
    bson::{Document, RawDocumentBuf, doc},
};
use store::{KEY_IN_USE, hold, mongo::SCHEMA, schema::Version};

use crate::{
    Archive, BackupId,
    manifest::{Dump, Stored},
};

/// The session sees the database as it is now, for as long as the server keeps that much history.
pub async fn begin_snapshot(db: &Database) -> anyhow::Result<(ClientSession, Version)> {
    let mut session = db.client().start_session().snapshot(true).await?;
    let schema = db.collection(SCHEMA);
    let version = schema.find_one(doc! {}).session(&mut session).await?;
    Ok((session, version.context("it is empty: the service has never run on it")?))
}

pub async fn dump(
    db: &Database,
    (service, mut session, version): (Service, ClientSession, Version),
    (archive, id): (&Archive, BackupId),
) -> anyhow::Result<Dump> {
    let (secrets, notes) = (db.collection::<Document>("secrets"), format!("^{KEY_IN_USE}"));
    let notes = secrets.distinct("_id", doc! { "_id": { "$regex": notes } });
    let notes = notes.session(&mut session).await?;
    let keys = notes.iter().filter_map(|name| name.as_str()?.strip_prefix(KEY_IN_USE));
    let sealing_keys = keys.map(str::to_owned).collect();

    let mut tables = Vec::new();
    for name in collections(db).await? {
        let mut writer = archive.write(id, format!("{service}.{name}"), &name);
        let collection = db.collection::<RawDocumentBuf>(&name);
        let mut documents = collection.find(doc! {}).session(&mut session).await?;
        while documents.advance(&mut session).await? {
            writer.push(documents.current().as_bytes(), 1).await?;
        }
        tables.push(writer.finish().await?);
    }
    Ok(Dump { service, schema: Stored::Mongo { floor: version.floor }, sealing_keys, tables })
}

pub async fn collections(db: &Database) -> anyhow::Result<Vec<String>> {
    let mut names = db.list_collection_names().await?;
    names.retain(|name| name != hold::NAME && !name.starts_with("system."));
    names.sort();
    Ok(names)
}

pub async fn load(
    db: &Database,
    dump: &Dump,
    (archive, id): (&Archive, BackupId),
) -> anyhow::Result<()> {
    for name in collections(db).await? {
        db.collection::<Document>(&name).drop().await?;
    }
    for table in &dump.tables {
        let (collection, mut loaded) = (db.collection::<RawDocumentBuf>(&table.name), 0);
        let mut parts = archive.parts_of(id, table);
        while let Some(part) = parts.try_next().await? {
            loaded += collection.insert_many(documents(&part)?).await?.inserted_ids.len() as u64;
        }
        ensure!(
            loaded == table.rows,
            "{} took {loaded} of its {} documents",
            table.name,
            table.rows
        );
    }
    Ok(())
}

/// Each begins with its own length.
fn documents(mut part: &[u8]) -> anyhow::Result<Vec<RawDocumentBuf>> {
    let mut documents = Vec::new();
    while let Some(length) = part.first_chunk().map(|bytes| u32::from_le_bytes(*bytes)) {
        let document = part.split_off(..length as usize).context("a document is cut short")?;
        documents.push(RawDocumentBuf::from_bytes(document.to_vec())?);
    }
    Ok(documents)
}
