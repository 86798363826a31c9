//! The contract's comments, which become descriptions.

use std::{collections::HashMap, sync::LazyLock};

use prost::Message;
use prost_reflect::{FileDescriptor, prost_types::FileDescriptorSet};
use serde_json::Value;

/// By the file's name, and the element's path in it.
static COMMENTS: LazyLock<HashMap<(String, Vec<i32>), String>> = LazyLock::new(|| {
    let mut comments = HashMap::new();
    for file in FileDescriptorSet::decode(proto::DESCRIPTORS).unwrap_or_default().file {
        let name = file.name().to_owned();
        for location in file.source_code_info.unwrap_or_default().location {
            comments
                .extend(location.leading_comments.map(|it| ((name.clone(), location.path), it)));
        }
    }
    comments
});

/// The comment above an element, with each paragraph on one line.
pub(super) fn leading(file: &FileDescriptor, path: &[i32]) -> String {
    let comment = COMMENTS.get(&(file.name().to_owned(), path.to_vec()));
    let lines: Vec<_> = comment.iter().flat_map(|it| it.lines()).map(str::trim).collect();
    let paragraphs: Vec<_> = lines.split(|line| line.is_empty()).map(|it| it.join(" ")).collect();
    paragraphs.join("\n\n")
}

/// Gives `object` the element's comment as its description, if there is one.
pub(super) fn describe(object: &mut Value, file: &FileDescriptor, path: &[i32]) {
    let comment = leading(file, path);
    if !comment.is_empty() {
        object["description"] = comment.into();
    }
}
