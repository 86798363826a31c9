//! `lctl`: changes to nodemaps, in the words and exit codes of each release.

use super::filesystem::{DEFAULT_NODEMAP, NAME, Nodemap};
use super::nid::{BadRange, Range};
use super::shell::{Arguments, EEXIST, EINVAL, ENOENT, Failure, Outcome, Shell};
use crate::LustreVersion::{V2_14, V2_15, V2_16, V2_17};

impl Shell<'_> {
    pub fn lctl(&mut self, words: &[&str]) -> Outcome {
        match words {
            ["--version"] => Ok(format!("lctl {}\n", self.release())),
            ["get_param", words @ ..] => self.get_parameters(words),
            ["list_param", pattern] => self.list_parameters(pattern),
            _ if self.server != self.fs.conditions.active => {
                Err(Failure::new(1, "This command must be run on the MGS."))
            }
            ["nodemap_test_nid", nid] => {
                let range = self.range("nodemap_test_nid", nid)?;
                Ok(format!("{}\n", self.fs.holder(&range).unwrap_or(DEFAULT_NODEMAP)))
            }
            ["nodemap_info"] | ["nodemap_info", "list"] => {
                Ok(self.fs.nodemaps().keys().map(|name| format!("nodemap.{name}\n")).collect())
            }
            _ => {
                self.as_root("lctl")?;
                self.fs.hold_back();
                self.change(words).map(|()| String::new())
            }
        }
    }

    pub fn release(&self) -> &str {
        self.fs.conditions.release.as_deref().unwrap_or(match self.version {
            V2_14 => "2.14.0",
            V2_15 => "2.15.8",
            V2_16 => "2.16.1",
            V2_17 => "2.17.0",
        })
    }

    fn change(&mut self, words: &[&str]) -> Result<(), Failure> {
        let [command, words @ ..] = words else { return Err(Failure::usage("lctl")) };
        let options = ["--name", "--range", "--fileset", "--property", "--value"];
        let arguments = Arguments::parse(command, words, &["-P"], &options)?;
        let option = |name| arguments.required(name);
        match *command {
            "nodemap_add" => self.add_nodemap(arguments.only_operand()?),
            "nodemap_del" => self.delete_nodemap(arguments.only_operand()?),
            "nodemap_add_range" => self.add_range(option("--name")?, option("--range")?),
            "nodemap_del_range" => self.delete_range(option("--name")?, option("--range")?),
            "nodemap_set_fileset" => self.set_fileset(option("--name")?, option("--fileset")?),
            "nodemap_fileset_add" if self.version >= V2_17 => {
                self.add_fileset(option("--name")?, option("--fileset")?)
            }
            "nodemap_modify" => {
                self.modify(option("--name")?, option("--property")?, option("--value")?)
            }
            "nodemap_activate" => {
                self.fs.nodemaps_active = arguments.only_operand()? != "0";
                Ok(())
            }
            "set_param" if arguments.has("-P") => self.save_fileset(arguments.only_operand()?),
            "conf_param" => self.enforce_quota(arguments.only_operand()?),
            _ => Err(Failure::new(1, format!("lctl: '{command}' is not a valid command."))),
        }
    }

    fn nodemap(&mut self, command: &str, name: &str) -> Result<&mut Nodemap, Failure> {
        let missing = format!("error: {command}: nodemap '{name}': No such file or directory");
        self.fs.nodemap_mut(name).ok_or_else(|| Failure::new(ENOENT, missing))
    }

    fn add_nodemap(&mut self, name: &str) -> Result<(), Failure> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !plain || !(1..=16).contains(&name.len()) {
            return Err(Failure::new(EINVAL, format!("error: invalid nodemap name '{name}'")));
        }
        if self.fs.nodemaps().contains_key(name) {
            return Err(match self.version {
                V2_17 => Failure::new(1, format!("error: nodemap '{name}' already exists")),
                _ => Failure::new(1, format!("error: {name} existing nodemap name")),
            });
        }
        self.admit_addition("nodemap_add")?;
        self.fs.add_nodemap(name);
        Ok(())
    }

    fn delete_nodemap(&mut self, name: &str) -> Result<(), Failure> {
        if name == DEFAULT_NODEMAP {
            return Err(Failure::usage("nodemap_del"));
        }
        self.fs.delete_nodemap(name).then_some(()).ok_or_else(|| match self.version {
            V2_17 => Failure::new(1, format!("error: nodemap '{name}' does not exist")),
            _ => Failure::new(1, format!("error: {name} not existing nodemap name")),
        })
    }

    fn range(&self, command: &str, text: &str) -> Result<Range, Failure> {
        Range::parse(text, self.version >= V2_17).map_err(|error| {
            let reason = match error {
                BadRange::Malformed => format!("cannot parse nid range '{text}'"),
                BadRange::HasGaps => "nodemap ranges must be contiguous".to_owned(),
            };
            Failure::new(EINVAL, format!("error: {command}: {reason}"))
        })
    }

    /// A repeat and a clash with another nodemap fail alike.
    fn add_range(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        let range = self.range("nodemap_add_range", text)?;
        self.nodemap("nodemap_add_range", name)?;
        if name == DEFAULT_NODEMAP {
            return Err(Failure::usage("nodemap_add_range"));
        }
        if self.fs.holder(&range).is_some() {
            let error = format!("error: nodemap_add_range: cannot add range '{text}' to '{name}'");
            return Err(match self.version {
                V2_14 => Failure::new(1, format!("error: ioctl errno: 17 with rc=-1\n{error}")),
                V2_15 | V2_16 => Failure::new(EEXIST, format!("{error}: File exists")),
                V2_17 => Failure::new(1, "error: nodemap_add_range: File exists"),
            });
        }
        self.admit_addition("nodemap_add_range")?;
        self.fs.add_range(name, range);
        Ok(())
    }

    fn delete_range(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        let range = self.range("nodemap_del_range", text)?;
        self.nodemap("nodemap_del_range", name)?;
        self.fs.delete_range(name, &range).map(drop).ok_or_else(|| {
            let error = format!("error: nodemap_del_range: cannot delete range '{text}'");
            Failure::new(EINVAL, format!("{error}: Invalid argument"))
        })
    }

    /// `None` clears a fileset.
    fn fileset(&self, command: &str, text: &str) -> Result<Option<String>, Failure> {
        match text {
            "clear" | "" => Ok(None),
            _ if text.starts_with('/') => self.admit_addition(command).map(|()| Some(text.into())),
            _ => Err(Failure::usage(command)),
        }
    }

    fn set_fileset(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        let fileset = self.fileset("nodemap_set_fileset", text)?;
        self.nodemap("nodemap_set_fileset", name)?.fileset = fileset;
        Ok(())
    }

    fn add_fileset(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        if self.nodemap("nodemap_fileset_add", name)?.fileset.is_some() {
            return Err(Failure::new(1, "error: nodemap_fileset_add: File exists"));
        }
        self.set_fileset(name, text)
    }

    /// `set_param -P` records the value whether or not the nodemap exists.
    fn save_fileset(&mut self, assignment: &str) -> Result<(), Failure> {
        let parts = assignment.strip_prefix("nodemap.").and_then(|a| a.split_once(".fileset="));
        let (name, text) = parts.ok_or_else(|| Failure::usage("set_param"))?;
        let fileset = self.fileset("set_param", text)?;
        match &fileset {
            Some(fileset) => self.fs.saved_filesets.insert(name.to_owned(), fileset.clone()),
            None => self.fs.saved_filesets.remove(name),
        };
        if let Some(nodemap) = self.fs.nodemap_mut(name) {
            nodemap.fileset = fileset;
        }
        Ok(())
    }

    pub fn has_property(&self, property: &str) -> bool {
        match property {
            "admin" | "trusted" | "deny_unknown" | "squash_uid" | "squash_gid" => true,
            "squash_projid" => self.version >= V2_15,
            "readonly_mount" | "rbac" => self.version >= V2_16,
            "deny_mount" => self.version >= V2_17,
            _ => false,
        }
    }

    fn modify(&mut self, name: &str, property: &str, value: &str) -> Result<(), Failure> {
        if !self.has_property(property) {
            let error = format!("error: nodemap_modify: invalid property '{property}'");
            return Err(Failure::new(1, error));
        }
        if property != "rbac" && value.parse::<u32>().is_err() {
            return Err(Failure::usage("nodemap_modify"));
        }
        self.nodemap("nodemap_modify", name)?.properties.insert(property.into(), value.into());
        Ok(())
    }

    /// The letters replace the whole set.
    fn enforce_quota(&mut self, assignment: &str) -> Result<(), Failure> {
        match assignment.strip_prefix(&format!("{NAME}.quota.")).and_then(|a| a.split_once('=')) {
            Some((target @ ("mdt" | "ost"), kinds))
                if kinds == "none" || kinds.chars().all(|kind| "ugp".contains(kind)) =>
            {
                self.fs.enforced.insert(target.into(), kinds.into());
                Ok(())
            }
            _ => Err(Failure::usage("conf_param")),
        }
    }
}
