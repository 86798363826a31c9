//! Tells the client commands, wherever they run, which stack was started last.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

/// Deletes the file when dropped, unless a later stack has taken it over.
pub struct Pointer {
    file: PathBuf,
    dir: String,
}

impl Pointer {
    /// `None` where there is no home to write to. The commands then need to run beside `dir`.
    pub fn to(dir: &Path) -> Option<Self> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = set("XDG_STATE_HOME").or_else(|| Some(set("HOME")?.join(".local/state")))?;
        let folder = state.join("gpuaas");
        let pointer = Self { file: folder.join("dev"), dir: dir.to_str()?.to_owned() };
        fs::create_dir_all(folder).ok()?;
        fs::write(&pointer.file, &pointer.dir).ok()?;
        Some(pointer)
    }
}

impl Drop for Pointer {
    fn drop(&mut self) {
        if fs::read_to_string(&self.file).is_ok_and(|dir| dir == self.dir) {
            let _ = fs::remove_file(&self.file);
        }
    }
}
