//! The checked-in bindings agree with the installed headers.

use tidewire_test_support::assertions;
use tidewire_test_support::rdma::layout::check;
use tidewire_verbs::sys::*;

#[test]
#[ignore = "needs cc and libibverbs-dev"]
fn sizes_and_offsets_match_the_headers() {
    let assertions = assertions! {
        ibv_context == {
            device ops.poll_cq ops.req_notify_cq ops.post_send ops.post_recv async_fd abi_compat
            ops.post_srq_recv
        }
        ibv_device_attr == {
            max_qp_wr max_cqe max_qp_rd_atom max_qp_init_rd_atom atomic_cap phys_port_cnt
            max_qp max_mr max_srq max_srq_wr vendor_id vendor_part_id fw_ver
        }
        ibv_port_attr >= { state active_mtu gid_tbl_len max_msg_sz lid link_layer flags }
        ibv_gid_entry == { gid gid_type ndev_ifindex }
        ibv_mr == { lkey rkey }
        ibv_comp_channel == { fd }
        ibv_cq == { context cqe async_events_completed }
        ibv_qp == { context qp_context qp_num events_completed }
        ibv_srq == { context events_completed }
        ibv_srq_init_attr == { attr.max_wr attr.max_sge }
        ibv_qp_init_attr == {
            send_cq recv_cq srq cap.max_send_wr cap.max_inline_data qp_type sq_sig_all
        }
        ibv_qp_attr == {
            qp_state path_mtu rq_psn sq_psn dest_qp_num qp_access_flags ah_attr pkey_index
            max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
        }
        ibv_ah_attr == {
            grh.dgid grh.sgid_index grh.hop_limit grh.traffic_class dlid sl is_global port_num
        }
        ibv_sge == { addr length lkey }
        ibv_send_wr == {
            wr_id next sg_list num_sge opcode send_flags wr.rdma.remote_addr wr.rdma.rkey
            wr.atomic.remote_addr wr.atomic.compare_add wr.atomic.swap wr.atomic.rkey
        }
        ibv_recv_wr == { wr_id next sg_list num_sge }
        ibv_wc == { wr_id status vendor_err byte_len qp_num }
        ibv_async_event == { element event_type }
    };
    check("verbs.h", &assertions);
}
