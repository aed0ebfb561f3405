//! Every captured state, in every form.

use zf_drbd::{
    Connection, Device, Disk, Fencing, Peer, Protocol, ReadError, Replication, Resource, Role, Suspension, Volume,
};

use crate::replay::Kernel;
use crate::{capture, copies};

/// With the copies of each volume.
const STATES: [(&str, Role, &[u8]); 26] = [
    ("healthy-2", Role::Primary, &[2]),
    ("healthy-2-tiebreaker", Role::Primary, &[2]),
    ("healthy-3", Role::Primary, &[3]),
    ("tiebreaker-disconnected", Role::Primary, &[2]),
    ("three-one-lost", Role::Primary, &[2]),
    ("peer-disconnected", Role::Primary, &[1]),
    ("standalone", Role::Primary, &[1]),
    ("peer-lost-tiebreaker-up", Role::Primary, &[1]),
    ("alone-with-quorum", Role::Primary, &[1]),
    ("peer-resyncing", Role::Primary, &[1]),
    ("peer-outdated", Role::Primary, &[1]),
    ("peer-diskless", Role::Primary, &[1]),
    ("local-diskless", Role::Primary, &[1]),
    ("online-verify", Role::Primary, &[1]),
    ("quorum-lost-io-error", Role::Primary, &[1]),
    ("quorum-lost-suspended", Role::Primary, &[1]),
    ("fencing-suspended", Role::Primary, &[1]),
    ("protocol-a", Role::Primary, &[1]),
    ("two-volumes", Role::Primary, &[2, 2]),
    ("two-volumes-one-resyncing", Role::Primary, &[2, 1]),
    ("two-resources", Role::Primary, &[1]),
    ("secondary", Role::Secondary, &[2]),
    ("on-tiebreaker", Role::Secondary, &[2]),
    ("secondary-resyncing", Role::Secondary, &[0]),
    ("secondary-outdated", Role::Secondary, &[0]),
    ("never-synced", Role::Secondary, &[0]),
];

fn netlink(state: &str) -> Result<Resource, ReadError> {
    Kernel::load(&format!("netlink/{state}")).read()
}

fn status(utils: &str, state: &str) -> Result<Resource, ReadError> {
    let protocol = if state == "protocol-a" { Protocol::A } else { Protocol::C };
    Resource::from_status(capture(&format!("utils-{utils}/{state}.json")).as_bytes(), Some("r0"), Some(protocol))
}

#[test]
fn every_state_has_its_count_and_the_forms_agree() {
    for (state, role, expected) in STATES {
        let mut resource = netlink(state).unwrap();
        assert_eq!((resource.role, &copies(&resource)[..]), (role, expected), "{state}");
        for peer in resource.volumes.iter_mut().flat_map(|volume| &mut volume.peers) {
            assert!(peer.fencing.take().is_some(), "{state}: netlink shows the fencing policy, though status does not");
        }
        for utils in ["9.34", "9.22"] {
            assert_eq!(status(utils, state).unwrap(), resource, "{state} from drbd-utils {utils}");
        }
    }
}

#[test]
fn a_resource_that_is_down_is_an_error_in_every_form() {
    for result in [netlink("resource-down"), status("9.34", "resource-down"), status("9.22", "resource-down")] {
        assert!(matches!(&result, Err(ReadError::Down { resource }) if resource == "r0"), "{result:?}");
    }
}

#[test]
fn drbd_8_4_has_numbers_of_its_own() {
    let healthy = Peer {
        name: "peer".into(),
        role: Role::Secondary,
        connection: Connection::Connected,
        protocol: Some(Protocol::C),
        fencing: Some(Fencing::None),
        replication: Replication::Established,
        disk: Disk::UpToDate,
        is_tiebreaker: false,
    };
    let (connection, replication) = (Connection::Connecting, Replication::Off);
    let lost = Peer { role: Role::Unknown, connection, replication, disk: Disk::Unknown, ..healthy.clone() };
    for (state, peer, expected) in [("healthy", healthy, 2), ("peer-lost", lost, 1)] {
        let resource = Kernel::load(&format!("drbd-8.4/{state}")).read().unwrap();
        let volume =
            Volume { number: 0, device: Device::drbd(0), disk: Disk::UpToDate, quorum: None, peers: vec![peer] };
        assert_eq!(
            resource,
            Resource { name: "r0".into(), role: Role::Primary, suspended: None, volumes: vec![volume] }
        );
        assert_eq!(copies(&resource), [expected]);
    }
}

#[test]
fn a_reading_says_why_writes_stop() {
    let fencing = netlink("fencing-suspended").unwrap();
    assert_eq!(fencing.suspended, Some(Suspension::Fencing));
    assert_eq!(fencing.volumes[0].peers[0].fencing, Some(Fencing::ResourceAndStonith));
    assert_eq!(netlink("quorum-lost-suspended").unwrap().suspended, Some(Suspension::Quorum));
    let failing = netlink("quorum-lost-io-error").unwrap();
    assert_eq!((failing.suspended, failing.volumes[0].quorum), (None, Some(false)));
}

#[test]
fn a_tiebreaker_is_told_from_a_peer_that_lost_its_disk() {
    for (state, index, is_tiebreaker) in [("healthy-2-tiebreaker", 1, true), ("peer-diskless", 0, false)] {
        let peer = &netlink(state).unwrap().volumes[0].peers[index];
        assert_eq!((peer.disk, peer.is_tiebreaker), (Disk::Diskless, is_tiebreaker));
    }
}

#[test]
fn a_volume_is_found_by_its_device_and_not_its_number() {
    let resource = netlink("two-volumes-one-resyncing").unwrap();
    let found =
        |major, minor| resource.volume_on(Device { major, minor }).map(|volume| (volume.number, volume.copies()));
    assert_eq!(
        [found(147, 100), found(147, 101), found(147, 1), found(8, 100)],
        [Some((0, 2)), Some((1, 1)), None, None]
    );
    assert_eq!(resource.volume_on(Device::holding("/proc".as_ref()).unwrap()), None);
}

#[test]
fn a_reading_survives_serialisation_in_drbds_words() {
    let resource = netlink("fencing-suspended").unwrap();
    let json = serde_json::to_string(&resource).unwrap();
    assert!(json.contains(r#""fencing":"resource-and-stonith","replication":"Off","disk":"DUnknown""#), "{json}");
    assert_eq!(serde_json::from_str::<Resource>(&json).unwrap(), resource);
}
