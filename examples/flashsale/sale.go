package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	items  = 100
	buyers = 150
	sku    = "sneakers"
	// unlucky is the buyer whose replica stalls.
	unlucky = "unlucky"

	saleLimit = 2 * time.Minute
)

// sell holds one sale. Each step waits for the one before, so no outcome depends
// on timing: whatever the first buyers do, they leave an item for the stalled
// replica to read, and the rest buy it before that replica wakes.
func (m *market) sell(ctx context.Context, replicas []replica, path string) (tally, error) {
	ctx, cancel := context.WithTimeout(ctx, saleLimit)
	defer cancel()
	item, stalled, healthy := path+"/"+sku, replicas[0], replicas[1:]

	if err := m.db.restock(ctx, items, sku); err != nil {
		return tally{}, err
	}
	if err := m.crowd(ctx, healthy, item, 1, items-1); err != nil {
		return tally{}, err
	}
	err := m.whileStalled(ctx, stalled, item, func() error {
		return m.crowd(ctx, healthy, item, items+1, buyers)
	})
	if err != nil {
		return tally{}, err
	}
	return m.db.tally(ctx)
}

// crowd has the buyers numbered first to last buy item, all at once.
func (m *market) crowd(ctx context.Context, replicas []replica, item string, first, last int) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := first; i <= last; i++ {
		group.Go(func() error {
			status, text, err := m.order(ctx, replicas[i%len(replicas)], item, fmt.Sprint("buyer-", i))
			if err == nil && status != http.StatusCreated && status != http.StatusGone {
				err = fmt.Errorf("buyer %d was told %d: %s", i, status, text)
			}
			return err
		})
	}
	return group.Wait()
}

// whileStalled has the unlucky buyer order item from r, and keeps r frozen in the
// middle of that sale for as long as meanwhile runs.
func (m *market) whileStalled(ctx context.Context, r replica, item string, meanwhile func() error) error {
	stallEnded := make(chan error, 1)
	stall := func() {
		err := r.freeze()
		if err == nil {
			err = errors.Join(meanwhile(), r.thaw())
		}
		stallEnded <- err
	}
	m.stall.Store(&stall)
	status, text, err := m.order(ctx, r, item, unlucky)
	if m.stall.Swap(nil) == nil {
		return cmp.Or(<-stallEnded, err)
	}
	return cmp.Or(err, fmt.Errorf("the sale that was to stall ended before its payment, with %d: %s", status, text))
}

// order asks r for item, and again for as long as nothing was done.
func (m *market) order(ctx context.Context, r replica, item, buyer string) (status int, text string, err error) {
	for {
		status, text, err = post(ctx, m.client, r.url+item+"?buyer="+buyer)
		if status != http.StatusConflict && status != http.StatusServiceUnavailable {
			return status, text, err
		}
		if !pause(ctx, time.Second) {
			return 0, "", fmt.Errorf("%w; the last reply was %d: %s", ctx.Err(), status, text)
		}
	}
}

// pause waits for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: buyers}}
}

func post(ctx context.Context, client *http.Client, url string) (status int, text string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return 0, "", err
	}
	reply, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return reply.StatusCode, string(body), err
}
