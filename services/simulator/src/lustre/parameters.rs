//! `lctl get_param` and `list_param`. A host shows only the parameters of what runs on it.

use super::filesystem::{NAME, Nodemap};
use super::shell::{Arguments, ENOENT, Failure, Outcome, Shell};
use crate::LustreVersion::V2_17;

const NODEMAP_FIELDS: [&str; 11] = [
    "admin_nodemap",
    "deny_mount",
    "deny_unknown",
    "fileset",
    "ranges",
    "rbac",
    "readonly_mount",
    "squash_gid",
    "squash_projid",
    "squash_uid",
    "trusted_nodemap",
];

impl Shell<'_> {
    pub fn get_parameters(&self, words: &[&str]) -> Outcome {
        let arguments = Arguments::parse("get_param", words, &["-n"], &[])?;
        let print = |(name, value): (String, String)| match arguments.has("-n") {
            true => format!("{value}\n"),
            false if value.contains('\n') => format!("{name}=\n{value}\n"),
            false => format!("{name}={value}\n"),
        };
        let mut printed = String::new();
        for pattern in &arguments.operands {
            let found = self.parameters(pattern);
            if found.is_empty() {
                return Err(missing("get_param", pattern).after_printing(printed));
            }
            printed.extend(found.into_iter().map(print));
        }
        Ok(printed)
    }

    /// Of the devices only, by which a caller tells a standby from its partner.
    pub fn list_parameters(&self, pattern: &str) -> Outcome {
        let conditions = &self.fs.conditions;
        let devices = [
            ("mgs.MGS".to_owned(), self.server == conditions.active),
            (format!("mdt.{NAME}-MDT0000"), conditions.serves_metadata(self.server)),
            (format!("llite.{NAME}-ffff8881003c7800"), true),
        ];
        let found = devices.iter().filter(|(name, is_here)| *is_here && matches(pattern, name));
        let printed: String = found.map(|(name, _)| format!("{name}\n")).collect();
        if printed.is_empty() { Err(missing("list_param", pattern)) } else { Ok(printed) }
    }

    fn parameters(&self, pattern: &str) -> Vec<(String, String)> {
        if pattern == "version" {
            return vec![(pattern.to_owned(), self.release().to_owned())];
        }
        if !self.fs.conditions.serves_metadata(self.server) {
            return Vec::new();
        }
        let view = self.fs.seen_from(self.server);
        match pattern.split('.').collect::<Vec<_>>()[..] {
            ["nodemap", "active"] => vec![(pattern.into(), u8::from(view.active).to_string())],
            ["mdt", "*", "md_stats"] => {
                let (count, sum) = (self.fs.conditions.opens, self.fs.conditions.open_microseconds);
                let lines = [
                    "snapshot_time             1767225600.000000000 secs.nsecs".to_owned(),
                    format!("open                      {count} samples [usecs] 0 {sum} {sum} 0"),
                    "read_bytes                7 samples [bytes] 4096 4096 28672 117440512"
                        .to_owned(),
                ];
                vec![(format!("mdt.{NAME}-MDT0000.md_stats"), lines.join("\n"))]
            }
            ["nodemap", names, fields] => {
                let nodemaps: Vec<_> = match names.contains('*') {
                    true => view.nodemaps.iter().filter(|it| matches(names, it.0)).collect(),
                    false => view.nodemaps.get_key_value(names).into_iter().collect(),
                };
                let fields = || NODEMAP_FIELDS.into_iter().filter(|field| matches(fields, field));
                let values = nodemaps.into_iter().flat_map(|(name, nodemap)| {
                    fields().filter_map(move |field| {
                        Some((format!("nodemap.{name}.{field}"), self.field(nodemap, field)?))
                    })
                });
                values.collect()
            }
            _ => {
                let enforced = self.fs.enforced.iter().map(|(kind, letters)| {
                    let target = format!("{NAME}-{}0000", kind.to_uppercase());
                    (format!("osd-ldiskfs.{target}.quota_slave.enabled"), letters.clone())
                });
                enforced.filter(|(name, _)| matches(pattern, name)).collect()
            }
        }
    }

    fn field(&self, nodemap: &Nodemap, field: &str) -> Option<String> {
        let property = match field {
            "ranges" => {
                let ranges = nodemap.ranges().iter();
                return Some(list(ranges.map(|(id, range)| format!("id: {id}, {range}"))));
            }
            "fileset" if self.version >= V2_17 => {
                return Some(list(nodemap.fileset.iter().map(|path| format!("primary: {path}"))));
            }
            "fileset" => return Some(nodemap.fileset.clone().unwrap_or_default()),
            // These two are written under one name and read under another.
            "admin_nodemap" => "admin",
            "trusted_nodemap" => "trusted",
            other => other,
        };
        nodemap.properties.get(property).filter(|_| self.has_property(property)).cloned()
    }
}

fn missing(command: &str, pattern: &str) -> Failure {
    let error = format!("error: {command}: param_path '{}'", pattern.replace('.', "/"));
    Failure::new(ENOENT, format!("{error}: No such file or directory"))
}

/// A star stands for any text within one part of a name.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(before).is_some_and(|rest| {
        let part = rest.find('.').unwrap_or(rest.len());
        (0..=part).filter_map(|skipped| rest.get(skipped..)).any(|rest| matches(after, rest))
    })
}

/// Lustre's lists look like JSON, but are not.
fn list(entries: impl Iterator<Item = String>) -> String {
    let entries: Vec<_> = entries.map(|entry| format!(" {{ {entry} }}")).collect();
    format!("[\n{}\n]", entries.join(",\n"))
}
