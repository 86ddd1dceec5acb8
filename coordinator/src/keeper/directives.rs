//! Telling each trainer what the stored state means for it.

use proto::{Directive, Seat};

use super::Keeper;
use crate::membership::lanes_of;

impl Keeper {
    pub(super) fn announce(&self) {
        let (record, mut roster) = (&self.ledger.record, self.shared.lock());
        let (members, is_unsaved) = (&record.generation.members, self.is_unsaved(&roster));

        // In a pause the furthest trainer saves the run. Otherwise the first rank does, when it is time.
        let saver = if self.is_at_rest(&roster) {
            roster.freshest().filter(|_| is_unsaved).map(|(one, _)| &one.member)
        } else {
            members
                .first()
                .filter(|_| is_unsaved && self.last_checkpoint.elapsed().as_secs() >= record.job.checkpoint.seconds)
        };
        let state_is_safe =
            !is_unsaved || roster.attendees.iter().any(|one| !one.report.leaving && roster.holding(one).is_some());
        let common = Directive {
            generation: record.generation.number,
            dissolved: self.dissolved,
            stored: Some(self.stored.into()),
            best: record.bests.last().map(|best| best.mark.into()),
            ending: record.ending.as_ref().map(|ending| proto::Ending { failure: ending.message.clone() }),
            ..Directive::default()
        };

        let mut newly_told = 0;
        for attendee in &roster.attendees {
            let Some(directives) = &attendee.directives else {
                continue;
            };
            let seat = members.iter().position(|member| member.id == attendee.member.id).map(|rank| {
                let lanes = lanes_of(rank, members.len(), record.job.batch.lanes());
                let (first_lane, lanes) = (lanes.start as u32, lanes.len() as u32);
                Seat { rank: rank as u32, size: members.len() as u32, first_lane, lanes, floor: roster.floor() }
            });
            let directive = Directive {
                seat,
                checkpoint: saver == Some(&attendee.member),
                released: attendee.report.leaving && attendee.is_idle() && seat.is_none() && state_is_safe,
                ..common.clone()
            };
            if *directives.borrow() != directive {
                newly_told += usize::from(directives.send_replace(directive).ending != common.ending);
            }
        }
        roster.told_of_ending += newly_told;
    }
}
