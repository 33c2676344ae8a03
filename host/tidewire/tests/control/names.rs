//! Regions that are published and looked up.

use std::time::Duration;
use tidewire::{Answer, Error, NAME_BYTES_MAX, Object, Refusal, Region, Rights};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::workers::Pair;

fn ask(pair: &mut Pair, name: &str) -> Answer {
    let lookup = pair.near.look_up(pair.endpoint, name).unwrap();
    pair.until(|_, _| lookup.answer().cloned())
}

fn publish(pair: &mut Pair, name: &str) -> Region {
    let region = pair.far.allocate(8, Rights::ATOMIC).unwrap();
    pair.far.publish(name, &region).unwrap();
    region
}

#[test]
fn a_name_leads_to_its_region_until_either_goes() {
    let (mut pair, name) = (Pair::new(), "kv cache/é\n\0");
    assert_eq!(ask(&mut pair, name), Answer::Missing);
    for way in 0..3 {
        let mut region = Some(publish(&mut pair, name));
        let Answer::Found(descriptor) = ask(&mut pair, name) else { panic!("it is missing") };
        let remote = pair.near.import(pair.endpoint, &descriptor).unwrap();
        pair.run(|near| near.fetch_add(remote.at(0), 7)).unwrap();
        assert_eq!(region.as_ref().unwrap().to_vec().unwrap(), 7_u64.to_ne_bytes());
        match way {
            0 => assert!(pair.far.unpublish(name)),
            1 => pair.far.deregister(region.as_ref().unwrap()).unwrap(),
            _ => drop(region.take()),
        }
        assert_eq!(ask(&mut pair, name), Answer::Missing);
        assert!(!pair.far.unpublish(name));
    }
}

#[test]
fn bad_names_taken_names_and_foreign_regions_are_refused() {
    let (mut pair, longest) = (Pair::new(), "n".repeat(NAME_BYTES_MAX));
    let (region, other) = (publish(&mut pair, &longest), publish(&mut pair, "other"));
    pair.far.publish(&longest, &region).unwrap();
    for name in ["", &format!("{longest}n")] {
        assert!(pair.far.publish(name, &region).unwrap_err().to_string().contains("1 to 255"));
        assert!(pair.near.look_up(pair.endpoint, name).is_err());
    }
    assert!(pair.far.publish(&longest, &other).unwrap_err().to_string().contains("unpublish"));
    let foreign = pair.near.publish("name", &region);
    assert!(matches!(foreign, Err(Error::Refused(Refusal::Stale(Object::Region)))));
    assert_eq!(ask(&mut pair, &longest), Answer::Found(region.descriptor().clone()));
}

#[test]
fn thousands_of_questions_get_their_own_answers_even_if_some_are_dropped() {
    let mut pair = Pair::new();
    let regions = ["0", "1", "2"].map(|name| publish(&mut pair, name));
    let lookups =
        (0..6000).map(|at| (at % 3, pair.near.look_up(pair.endpoint, &(at % 3).to_string())));
    for (index, lookup) in lookups.collect::<Vec<_>>().into_iter().step_by(2).collect::<Vec<_>>() {
        let answer = pair.until(|_, _| lookup.as_ref().unwrap().answer().cloned());
        assert_eq!(answer, Answer::Found(regions[index].descriptor().clone()));
    }
}

#[test]
fn a_wait_outlasts_a_late_publisher_and_says_why_it_fails() {
    let Pair { mut near, mut far, endpoint, .. } = Pair::new();
    let unanswered = near.wait_published(endpoint, "late", Duration::from_millis(5));
    assert!(matches!(unanswered, Err(Error::TimedOut(_))), "{unanswered:?}");
    let publisher = std::thread::spawn(move || {
        let told = |far: &mut tidewire::Worker| Ok(far.notification().map(drop));
        far.wait_until(PATIENCE, told).unwrap();
        _ = far.wait_until(Duration::from_millis(20), told);
        let region = far.allocate(8, Rights::READ).unwrap();
        far.publish("late", &region).unwrap();
        far.wait_until(PATIENCE, told).unwrap();
        region.descriptor().clone()
    });
    let missing =
        std::iter::repeat_with(|| near.wait_published(endpoint, "late", Duration::from_millis(20)))
            .map(Result::unwrap_err)
            .find(|error| !matches!(error, Error::TimedOut(_)));
    assert!(matches!(missing, Some(Error::NotPublished(name)) if name == "late"));

    near.notify(endpoint, b"publish").unwrap();
    let found = near.wait_published(endpoint, "late", PATIENCE).unwrap();
    near.notify(endpoint, b"leave").unwrap();
    let ended = near.wait_published(endpoint, "never", PATIENCE).unwrap_err();
    assert!(ended.to_string().contains("the peer closed"), "{ended}");
    assert_eq!(publisher.join().unwrap(), found);
}
