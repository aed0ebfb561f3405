//! The server's user. Files on the volume are owned by number, so it must have the same ids on every node.

use anyhow::{Context, bail, ensure};

use crate::files::Changes;
use crate::installation::Installation;
use crate::tool::run;

/// For a user that does not exist yet. System ids are handed out from both ends of 100 to 999, so the middle is free.
const USUAL_ID: u32 = 564;

/// The uid and gid that `user` has, or should get.
pub fn ids_for(user: &str) -> anyhow::Result<(u32, u32)> {
    let Some(entry) = look_up("passwd", user) else { return Ok((USUAL_ID, USUAL_ID)) };
    let id = |field: usize| entry.get(field).and_then(|id| id.parse().ok()).context("cannot understand getent");
    ensure!(id(2)? != 0, "the server's user must not be root");
    Ok((id(2)?, id(3)?))
}

pub fn create(Installation { user, uid, gid, .. }: &Installation, changes: &mut Changes) -> anyhow::Result<()> {
    if look_up("passwd", user).is_some() {
        let (found_uid, found_gid) = ids_for(user)?;
        ensure!(
            (found_uid, found_gid) == (*uid, *gid),
            "the user {user} has uid {found_uid} and gid {found_gid} here, but the volume needs {uid} and {gid}; \
             change or remove that user"
        );
        return Ok(());
    }
    let (uid, gid) = (uid.to_string(), gid.to_string());
    // Whoever shared an id could read the password.
    for (database, id) in [("passwd", &uid), ("group", &gid)] {
        if let Some(entry) = look_up(database, id).filter(|entry| entry[0] != *user) {
            bail!("the id {id}, which {user} needs, belongs to {} in this node's {database} database", entry[0]);
        }
    }
    if look_up("group", &gid).is_none() {
        run!("groupadd", "--system", "--gid", gid, user)?;
        let group = user.clone();
        // Removing the user may have removed its group.
        changes.on_undo(move || look_up("group", &group).map_or(Ok(()), |_| run!("groupdel", group).map(drop)));
    }
    run!(
        "useradd",
        "--system",
        "--uid",
        uid,
        "--gid",
        gid,
        "--home-dir",
        "/nonexistent",
        "--shell",
        "/usr/sbin/nologin",
        user
    )?;
    let user = user.clone();
    changes.on_undo(move || run!("userdel", user).map(drop));
    Ok(())
}

fn look_up(database: &str, key: &str) -> Option<Vec<String>> {
    run!("getent", database, key).ok().map(|line| line.trim_end().split(':').map(String::from).collect())
}
