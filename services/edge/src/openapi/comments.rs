//! The contract's comments, which become descriptions.

use prost_reflect::FileDescriptor;
use serde_json::Value;

/// The comment above an element, with each paragraph on one line.
pub(super) fn leading(file: &FileDescriptor, path: &[i32]) -> String {
    let source = file.file_descriptor_proto().source_code_info.as_ref();
    let location = source.and_then(|source| source.location.iter().find(|it| it.path == path));
    let lines: Vec<_> =
        location.iter().flat_map(|it| it.leading_comments().lines()).map(str::trim).collect();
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
