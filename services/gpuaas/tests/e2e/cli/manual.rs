use std::{fs, path::Path};

use super::{Ran, User, assert_holds, finish};
use crate::harness::{BINARY, Stack};

/// Runs a page's `sh` blocks, but for those that need cargo.
async fn follow(user: &User, page: &str) -> Ran {
    let blocks = page.split("\n```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script = String::from_iter(blocks.filter(|block| !block.starts_with("cargo ")));
    let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
    let mut shell = user.program("/bin/bash");
    let ran = finish(shell.env("PATH", path).args(["-euxc", &script]).spawn().unwrap()).await;
    assert_eq!(ran.code, Some(0), "{}\n{}", ran.out, ran.err);
    ran
}

/// On a stack of its own, since the README counts on having the only tenant.
#[tokio::test]
async fn the_readme_and_the_tutorial_work_with_no_set_up() {
    let (stack, user) = (Stack::start(6, "").await, User::new());
    user.write("state/gpuaas/dev", fs::read(stack.dir.join("gpuaas/dev")).unwrap());
    user.fails("node order h100-8", 2, "there is no tenant yet").await;

    let readme = follow(&user, include_str!("../../../../../README.md")).await;
    assert_holds(&readme.err, &["USD an hour", "node train"]);
    assert_holds(&readme.out, &["ACTIVE", "ubuntu@", "INTACT", "RELEASED", "(total)"]);

    user.write(
        "docs/apps/jupyterlab.yaml",
        include_str!("../../../../../docs/apps/jupyterlab.yaml"),
    );
    let tutorial = follow(&user, include_str!("../../../../../docs/tutorial.md")).await;
    let printed =
        ["GPU 7:", "exit code 6", "RUNNING", "from 2 to 3 workers", "Allocate", "DELETED"];
    assert_holds(&tutorial.out, &printed);
    assert_eq!(tutorial.err.matches("There is nothing to change.").count(), 1);

    // A stack in the working directory comes before the one that was started last.
    user.write("state/gpuaas/dev", "/nonexistent");
    std::os::unix::fs::symlink(&stack.dir, user.path(".gpuaas")).unwrap();
    assert_eq!(user.ok("tenant list -o id").await, "acme\n");
}
