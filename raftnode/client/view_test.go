package client

func (c *Client) View() Status { return c.Status() }
