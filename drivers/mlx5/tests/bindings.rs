//! The checked-in bindings agree with the installed headers.

use std::mem::offset_of;
use tidewire_mlx5::dv::bindings::*;
use tidewire_test_support::assertions;
use tidewire_test_support::rdma::layout::check;

#[test]
#[ignore = "needs cc and libibverbs-dev"]
fn sizes_and_offsets_match_the_headers() {
    let mut assertions = assertions! {
        ibv_td_init_attr == { comp_mask }
        ibv_parent_domain_init_attr >= { pd td comp_mask }
        ibv_qp_init_attr_ex >= { send_cq recv_cq srq cap qp_type sq_sig_all comp_mask pd }
        mlx5dv_qp_init_attr >= { comp_mask create_flags }
        mlx5dv_obj >= { qp.in_ qp.out cq.in_ cq.out srq.in_ srq.out }
        mlx5dv_srq >= { buf dbrec stride head tail comp_mask }
        mlx5dv_qp >= {
            dbrec sq.buf sq.wqe_cnt sq.stride rq.buf rq.wqe_cnt rq.stride bf.reg bf.size comp_mask
        }
        mlx5dv_cq >= { buf dbrec cqe_cnt cqe_size cq_uar cqn comp_mask }
    };
    // This one grows at the front, so what counts is the distance from its last field.
    macro_rules! distances {
        ($($field:ident)*) => {[$(format!(
            "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, {}) == {}",
            stringify!($field),
            offset_of!(verbs_context, context) - offset_of!(verbs_context, $field),
        )),*]};
    }
    assertions.extend(distances!(sz alloc_td dealloc_td alloc_parent_domain));
    check("mlx5dv.h", &assertions);
}
